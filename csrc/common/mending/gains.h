// The gain and the offset that even out each row. _kernels/mending/gains.py gives the reasons.
#pragma once

#include "common/mending/changes.h"

namespace fr::mending {

// One stage at one place for each pair, which visits all the segments if the pair flickers.
struct Gains {
  enum Kind { kSteady, kEvenLight, kUnevenLight };
  Planes segments, changes, maps, kinds;
  int rounds;
  float plausible, even, uneven, texture, contrast, least_weight;
  float lowest_black, highest_black, darkest, outlier;

  Reach reach() const { return {}; }

  // A frame that is one pixel wide never runs as a vector.
  template <typename At>
  FR_INLINE void operator()(const At&) const {}

  FR_INLINE void operator()(const OnePixel& at) const {
    const Kind kind = kind_of(at.n);
    at.put(kinds, 0, float(kind));
    if (kind == kUnevenLight) {
      even_out_rows(at.n);
    } else {
      const Map second = kind == kSteady ? Map{} : even_map(at.n);
      FR_NO_UNROLL for (int y = 0; y < maps.height; ++y) put(at.n, 0, y, {}),
          put(at.n, 1, y, second);
    }
    if (kind != kSteady) stretch(at.n);
  }

 private:
  struct Map {
    float gain = 1, offset = 0;

    FR_INLINE float operator()(float level) const { return gain * level + offset; }
  };

  // A quantity of each frame.
  struct Two {
    float a = 0, b = 0;

    FR_INLINE bool known() const { return a + b == a + b; }
    FR_INLINE void add(float weight, Two other) { a += weight * other.a, b += weight * other.b; }
    FR_INLINE Two over(float total) const { return {a / total, b / total}; }
  };

  // A segment of row y in the first frame, and of the row that far down in the second.
  FR_INLINE Two read(int n, int channel, int y, int k, int down = 0) const {
    const float* first = segments.row(n, channel, k) + y + changes.width / 2 + 1;
    return {first[0], first[segments.channel_stride + down]};
  }

  FR_INLINE float& entry(int n, int frame, int channel, int y) const {
    return maps.plane(n + frame * kinds.samples, channel)[y];
  }
  FR_INLINE Map get(int n, int f, int y) const { return {entry(n, f, 0, y), entry(n, f, 1, y)}; }
  FR_INLINE void put(int n, int f, int y, Map map) const {
    entry(n, f, 0, y) = map.gain, entry(n, f, 1, y) = map.offset;
  }

  static FR_INLINE Two spreads(Two mean, Two square, float least = 0) {
    return {Math<float>::sqrt(at_least(square.a - mean.a * mean.a, 0.0f) + least),
            Math<float>::sqrt(at_least(square.b - mean.b * mean.b, 0.0f) + least)};
  }

  // The column of `changes` whose texture matches best.
  FR_INLINE int best_shift(int n) const {
    const float* matches = changes.plane(n, kTexture);
    int best = 0;
    for (int x = 1; x < changes.width; ++x) best = matches[x] > matches[best] ? x : best;
    return best;
  }

  FR_INLINE Kind kind_of(int n) const {
    const int still = changes.width / 2;
    const float best = changes.plane(n, kTexture)[best_shift(n)];
    float least[3] = {1, 1, 1};
    for (int x = 0; x < changes.width; ++x) {
      const OnePixel shift{n, 0, x};
      if (x != still && shift(changes, kTexture) < best - plausible * fabsf(1 - best)) continue;
      FR_UNROLL for (int c = 0; c < 3; ++c) least[c] = at_most(least[c], shift(changes, kEven + c));
    }
    const bool is_even = least[0] > even;
    const bool telling = best > texture || changes.plane(n, kContrast)[still] > contrast;
    if (telling && (is_even ? least[2] : least[1]) > uneven) return kUnevenLight;
    return is_even ? kEvenLight : kSteady;
  }

  // The weight of a segment after a fit with this typical miss, which is negative before any fit.
  FR_INLINE float weight_of(Two level, Two square, Map map, float typical) const {
    if (typical < 0) return 1;
    const Two spread = spreads(level, square);
    const float scale = 2 * typical + at_most(spread.a, map.gain * spread.b) + 1e-4f;
    const float miss = (map(level.b) - level.a) / scale, doubt = 1 + miss * miss;
    return least_weight + 1 / (doubt * doubt);
  }

  // Calls visit(level, square) for the segments that both frames know.
  template <typename Visit>
  FR_INLINE void for_each_known(int n, Visit visit) const {
    FR_NO_UNROLL for (int k = 0; k < kSegments; ++k) {
      for (int y = 0; y < maps.height; ++y) {
        const Two level = read(n, kMean, y, k);
        if (level.known()) visit(level, read(n, kSquare, y, k));
      }
    }
  }

  FR_INLINE Map even_map(int n) const {
    Map map;
    float typical = -1;
    FR_NO_UNROLL for (int round = 0; round < rounds; ++round) {
      // In single precision, the sums would drown the variance of a faint texture.
      double total = 1e-9, a = 0, b = 0, aa = 0, bb = 0, misses = 0;
      for_each_known(n, [&](Two level, Two square) {
        const double weight = weight_of(level, square, map, typical);
        total += weight, a += weight * level.a, b += weight * level.b;
        aa += weight * square.a, bb += weight * square.b;
      });
      const Two mean{float(a / total), float(b / total)};
      const Two spread = spreads(mean, {float(aa / total), float(bb / total)}, 1e-7f);
      const float ratio = (mean.a + 1e-4f) / (mean.b + 1e-4f), most = ratio * ratio * ratio;
      const float bounded = clamp(spread.a / spread.b, at_most(most, 1.0f), at_least(most, 1.0f));
      const float gain = clamp(bounded, 1 / kMostGain, kMostGain);
      const Map next{gain, mean.a - gain * mean.b};
      for_each_known(n, [&](Two level, Two square) {
        misses += weight_of(level, square, map, typical) * fabsf(next(level.b) - level.a);
      });
      map = next, typical = float(misses / total);
    }
    return map;
  }

  FR_INLINE float black_level(int n) const {
    const int down = best_shift(n) - changes.width / 2;
    float top = 0, bottom = 0;
    FR_NO_UNROLL for (int y = 0; y < maps.height; ++y) {
      Two sum, squares;
      float count = 0;
      FR_NO_UNROLL for (int k = 0; k < kSegments; ++k) {
        const Two level = read(n, kMean, y, k, down), square = read(n, kSquare, y, k, down);
        if (level.known()) sum.add(1, level), squares.add(1, square), ++count;
      }
      if (count == 0) continue;
      const Two mean = sum.over(count), spread = spreads(mean, squares.over(count));
      float aa = 0, ab = 0, bb = 0;
      FR_NO_UNROLL for (int k = 0; k < kSegments; ++k) {
        const Two level = read(n, kMean, y, k, down), away{level.a - mean.a, level.b - mean.b};
        if (level.known()) aa += away.a * away.a, ab += away.a * away.b, bb += away.b * away.b;
      }
      const float match = clamp(ab / Math<float>::sqrt(aa * bb + 1e-12f), 0.0f, 1.0f);
      const float weight = (mean.b - mean.a) * match * match / (1.02f - match);
      top += weight * (mean.a * spread.b - mean.b * spread.a);
      bottom += weight * (spread.b - spread.a);
    }
    return bottom > 0 ? clamp(top / bottom, lowest_black, highest_black) : lowest_black;
  }

  // The mean of one frame's row, or NaN if none of it is known.
  FR_INLINE float row_mean(int n, int frame, int y) const {
    float sum = 0, count = 0;
    FR_NO_UNROLL for (int k = 0; k < kSegments; ++k) {
      const Two level = read(n, kMean, y, k);
      const float own = frame ? level.b : level.a;
      if (own == own) sum += own, ++count;
    }
    return count > 0 ? sum / count : NAN;
  }

  // What the segments of a row are compared by: one frame's levels, or their change.
  enum Subject { kFirst, kSecond, kChange, kSubjects };

  // Their values, with the weighted median and the sum of the weighted distances from it.
  struct Row {
    float value[kSegments], say[kSegments];
    float median = 0, misses = 0, total = 0;
  };

  FR_INLINE Row compared(int n, int y, int subject, float black, float least) const {
    Row row;
    float count = 0;
    FR_UNROLL for (int k = 0; k < kSegments; ++k) {
      const Two level = read(n, kMean, y, k);
      const float a = at_least(level.a - black, 0.0f) + least;
      const float b = at_least(level.b - black, 0.0f) + least;
      const float say = subject == kFirst ? a : subject == kSecond ? b : a + b;
      const bool known = say == say;
      row.say[k] = known ? say : 0, row.value[k] = known ? (b - a) / say : 0;
      row.total += row.say[k], count += known;
    }
    FR_UNROLL for (int k = 0; k < kSegments; ++k) {
      if (subject != kChange) row.value[k] = row.say[k] * count / (row.total + 1e-30f);
    }
    row.misses = INFINITY;
    FR_UNROLL for (int j = 0; j < kSegments; ++j) {
      float misses = 0;
      FR_UNROLL for (int k = 0; k < kSegments; ++k) {
        misses += row.say[k] * fabsf(row.value[k] - row.value[j]);
      }
      if (row.say[j] > 0 && misses < row.misses) row.median = row.value[j], row.misses = misses;
    }
    return row;
  }

  // Each frame's level in the segments that lie less than `far` from the median, or NaN.
  FR_INLINE Two consensus(int n, int y, int subject, float black, float least, float far) const {
    const Row row = compared(n, y, subject, black, least);
    if (row.total == 0) return {NAN, NAN};
    Two sum;
    float weights = 0;
    FR_UNROLL for (int k = 0; k < kSegments; ++k) {
      const float weight = clamp(2 - fabsf(row.value[k] - row.median) / far, 0.0f, 1.0f);
      if (row.say[k] > 0) sum.add(weight, read(n, kMean, y, k)), weights += weight;
    }
    return {at_least(sum.a / weights - black, least), at_least(sum.b / weights - black, least)};
  }

  FR_INLINE void even_out_rows(int n) const {
    const float black = black_level(n);
    float light = 0, count = 1e-9f;
    FR_NO_UNROLL for (int index = 0; index < 2 * maps.height; ++index) {
      const float mean = row_mean(n, index % 2, index / 2);
      if (mean == mean) light += mean - black, ++count;
    }
    const float least = darkest * at_least(light / count, 0.0f) + 1e-3f;
    // Until the last subject, the places of the gains hold each frame's own levels.
    FR_NO_UNROLL for (int subject = 0; subject < kSubjects; ++subject) {
      float roots = 0, rows = 1e-9f;
      FR_NO_UNROLL for (int y = 0; y < maps.height; ++y) {
        const Row row = compared(n, y, subject, black, least);
        if (row.total > 0) roots += Math<float>::sqrt(row.misses / row.total), ++rows;
      }
      const float far = outlier * (roots / rows) * (roots / rows) + 1e-4f;
      FR_NO_UNROLL for (int y = 0; y < maps.height; ++y) {
        const Two agreed = consensus(n, y, subject, black, least, far);
        if (subject == kChange) {
          divide_row(n, y, agreed.a / agreed.b, black);
        } else {
          entry(n, subject, 0, y) = subject == kFirst ? agreed.a : agreed.b;
        }
      }
    }
  }

  // The row's two levels keep their product, and take this ratio unless it is NaN.
  FR_INLINE void divide_row(int n, int y, float ratio, float black) const {
    Two level{entry(n, 0, 0, y), entry(n, 1, 0, y)};
    const float both = level.a * level.b;
    if (ratio == ratio) level = {Math<float>::sqrt(both * ratio), Math<float>::sqrt(both / ratio)};
    FR_UNROLL for (int f = 0; f < 2; ++f) {
      const float own = f ? level.b : level.a, gain = own == own ? 1 / own : 1;
      put(n, f, y, {gain, -black * gain - 1});
    }
  }

  FR_INLINE void stretch(int n) const {
    float low = 1e9f, high = -1e9f;
    FR_NO_UNROLL for (int index = 0; index < 2 * maps.height; ++index) {
      const int f = index % 2, y = index / 2;
      const Map map = get(n, f, y);
      FR_NO_UNROLL for (int k = 0; k < kSegments; ++k) {
        const OnePixel segment{n, k, y + changes.width / 2 + 1};
        if (!is_finite(segment(segments, kMean + f))) continue;
        low = at_most(low, map(segment(segments, kLow + f)));
        high = at_least(high, map(segment(segments, kHigh + f)));
      }
    }
    const float span = at_least(high - low, 1e-3f);
    FR_NO_UNROLL for (int index = 0; index < 2 * maps.height; ++index) {
      const Map map = get(n, index % 2, index / 2);
      put(n, index % 2, index / 2, {map.gain / span, (map.offset - low) / span});
    }
  }
};

// in: the segments, the changes. out: the maps, the kinds. integers, reals: the stage's numbers.
inline void gains(const FrStages& args) {
  const Planes segments(args.in[0]), changes(args.in[1]), maps(args.out[0]), kinds(args.out[1]);
  const auto real = [&](int k) { return float(args.reals[k]); };
  const Gains stage{segments, changes, maps,    kinds,   int(args.integers[0]),
                    real(0),  real(1), real(2), real(3), real(4),
                    real(5),  real(6), real(7), real(8), real(9)};
  run_stages(args, kinds, [&](auto& stages) { stages.add(stage); }, maps.height);
}

}  // namespace fr::mending
