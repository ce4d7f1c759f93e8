// The search for a fixed pattern. _kernels/mending/probes.py gives the reasons.
#pragma once

#include "common/stages.h"

namespace fr::mending {

constexpr int kSide = 16, kBlock = 4, kRim = 2, kLength = kSide + 2 * kRim;
enum Score {
  kMoving,
  kU,
  kV,
  kFaint,
  kVariance,
  kFourth,
  kChange,
  kShowing,
  kWeight,
  kCorrelation,
  kPull
};

// Copies the probes' grey, so that each probe is a column, and a vector holds several of them.
// The channels are the columns of the first frame's square, and then those of the second one's.
struct GatherProbes {
  Planes images, squares;
  int rows, columns;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Int<V> left = at.columns() % columns * (images.width - kLength) / (columns - 1);
    const Int<V> top = at.columns() / columns * (images.height - kLength) / (rows - 1);
    Planes taller = images;  // only the first row of the footprint is read
    taller.height += 3;
    const auto taps = footprint<4>(at, taller, left, top + at.y);
    FR_NO_UNROLL for (int x = 0; x < 2 * kLength; x += 4) {
      Planes moved = images;
      moved.data += x / kLength * squares.samples * images.sample_stride + x % kLength;
      V sums[4] = {}, colour[4];
      for (int c = 0; c < images.channels; ++c) {
        taps.read(moved, c, 0, colour);
        FR_UNROLL for (int k = 0; k < 4; ++k) sums[k] += colour[k];
      }
      FR_UNROLL for (int k = 0; k < 4; ++k)
          at.put(squares, x + k, sums[k] * (1 / float(images.channels)));
    }
  }
};

// One frame's square of a probe. Coordinates count from inside the rim.
template <typename At, typename V = typename At::Value>
struct Square {
  At at;
  Planes squares;

  FR_INLINE Square(const At& probe, const Planes& both, int frame)
      : at(probe), squares(both.slice(frame * kLength + kRim, kLength)) {
    squares.data += kRim * both.row_stride;
  }

  FR_INLINE V operator()(int y, int x) const {
    Planes moved = squares;
    moved.data += y * squares.row_stride;
    return at(moved, x);
  }

  FR_INLINE V block(int j, int k) const {
    V sum{};
    FR_NO_UNROLL for (int y = 0; y < kBlock; ++y) {
      FR_UNROLL for (int x = 0; x < kBlock; ++x) sum += (*this)(kBlock * j + y, kBlock * k + x);
    }
    return sum * (1.0f / (kBlock * kBlock));
  }

  // The mixed difference.
  FR_INLINE V fine(int y, int x) const {
    return ((*this)(y + 1, x + 1) - (*this)(y + 1, x)) - ((*this)(y, x + 1) - (*this)(y, x));
  }
};

template <typename V>
struct CoarseMotion {
  V change, explained, u, v, slope;

  template <typename At>
  FR_INLINE CoarseMotion(const Square<At>& first, const Square<At>& second) {
    V a[16], b[16], mean_a{}, mean_b{}, aa{}, ab{}, bb{};
    FR_UNROLL for (int i = 0; i < 16; ++i) {
      a[i] = first.block(i / 4, i % 4), b[i] = second.block(i / 4, i % 4);
      mean_a += a[i] * (1.0f / 16), mean_b += b[i] * (1.0f / 16);
    }
    FR_UNROLL for (int i = 0; i < 16; ++i) {
      const V p = a[i] - mean_a, q = b[i] - mean_b;
      aa += p * p * (1.0f / 16), ab += p * q * (1.0f / 16), bb += q * q * (1.0f / 16);
      a[i] = p + q, b[i] = q - p;
    }
    change = 2 * (aa * bb - ab * Math<V>::abs(ab)) / (aa + bb + 1e-12f);
    V x[9], y[9], t[9], mean_x{}, mean_y{}, mean_t{}, xx{}, xy{}, yy{}, xt{}, yt{}, tt{};
    FR_UNROLL for (int i = 0; i < 9; ++i) {
      const int k = i + i / 3;
      x[i] = (a[k + 1] - a[k] + a[k + 5] - a[k + 4]) * (0.25f / kBlock);
      y[i] = (a[k + 4] - a[k] + a[k + 5] - a[k + 1]) * (0.25f / kBlock);
      t[i] = (b[k] + b[k + 1] + b[k + 4] + b[k + 5]) * 0.25f;
      mean_x += x[i] * (1.0f / 9), mean_y += y[i] * (1.0f / 9), mean_t += t[i] * (1.0f / 9);
    }
    FR_UNROLL for (int i = 0; i < 9; ++i) {
      const V p = (x[i] - mean_x) * (1.0f / 3), q = (y[i] - mean_y) * (1.0f / 3);
      const V r = (t[i] - mean_t) * (1.0f / 3);
      xx += p * p, xy += p * q, yy += q * q, xt += p * r, yt += q * r, tt += r * r;
    }
    slope = xx + yy;
    xx += 0.02f * slope + 1e-9f, yy += 0.02f * slope + 1e-9f;
    u = (xy * yt - yy * xt) / (xx * yy - xy * xy), v = (xy * xt - xx * yt) / (xx * yy - xy * xy);
    explained = -(u * xt + v * yt) / (tt + 1e-12f);
    const V shorter = 1 / Math<V>::sqrt(1 + u * u + v * v);
    u *= shorter, v *= shorter;
  }
};

struct ScoreProbes {
  Planes squares, scores;
  float least_faint, harmless, plain_change;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Square<At> first(at, squares, 0), second(at, squares, 1);
    const CoarseMotion<V> coarse(first, second);
    const V u = coarse.u, v = coarse.v, one = broadcast<V>(1.0f);
    V both{}, product{}, fourth{}, changes{}, showing{}, shared{}, pull{}, energy{}, noise{};
    FR_NO_UNROLL for (int y = 0; y < kSide; ++y) {
      FR_NO_UNROLL for (int x = 0; x < kSide; ++x) {
        const V a = first.fine(y, x), b = second.fine(y, x);
        // These are twice the slopes.
        const V ax = first.fine(y, x + 1) - first.fine(y, x - 1);
        const V ay = first.fine(y + 1, x) - first.fine(y - 1, x);
        const V bx = second.fine(y, x + 1) - second.fine(y, x - 1);
        const V by = second.fine(y + 1, x) - second.fine(y - 1, x);
        const V a_along = u * ax + v * ay, b_along = u * bx + v * by;
        V rise{};
        FR_UNROLL for (int k = 0; k < 4; ++k) {
          rise += second(y + k / 2, x + k % 2) - first(y + k / 2, x + k % 2);
        }
        both += a * a + b * b, product += a * b, noise += (b - a) * (b - a);
        fourth += (a * b) * (a * b);
        changes += rise * rise, showing += rise * rise * (a * b);
        shared += a_along * b_along, pull += (a - b) * (a_along + b_along);
        energy += (ax * ax + ay * ay) + (bx * bx + by * by);
      }
    }
    constexpr float kShare = 1.0f / (kSide * kSide);
    noise *= kShare / (4 * kBlock * kBlock);
    const V telling = at_least(5 * coarse.explained - 3, coarse.change / plain_change - 1);
    const V evident = coarse.change / (2 * noise + 0.002f * coarse.slope + 1e-7f) - 1;
    const V moving = clamp(telling, V{}, one) * clamp(evident, V{}, one);
    const V faint = least_faint + harmless * coarse.slope;
    const V weight = moving / (kShare / 2 * both + faint);
    const V scale = kShare / 4 * moving / (kShare / 16 * energy + faint);
    at.put(scores, kMoving, moving), at.put(scores, kU, u), at.put(scores, kV, v);
    at.put(scores, kFaint, faint), at.put(scores, kVariance, kShare / 4 * product);
    at.put(scores, kFourth, kShare / 16 * fourth);
    at.put(scores, kChange, weight * kShare * changes);
    at.put(scores, kShowing, weight * (kShare / 4) * showing);
    at.put(scores, kWeight, moving * (u * u + v * v));
    at.put(scores, kCorrelation, scale * shared), at.put(scores, kPull, scale * pull);
  }
};

// One place for each pair and kind of pattern, which visits all the probes.
struct Verdict {
  Planes squares, scores, found;
  int rows, columns;
  float least_moving, least_correlation, following, least_showing, most_variance, spiky;

  Reach reach() const { return {}; }

  // A frame that is one pixel wide never runs as a vector.
  template <typename At>
  FR_INLINE void operator()(const At&) const {}

  // The row of the pixel is the kind of pattern: of pixels, of columns or of rows.
  FR_INLINE void operator()(const OnePixel& at) const {
    const auto total = [&](int channel) {
      float sum = 0;
      for (int probe = 0; probe < scores.width; ++probe) sum += scores.plane(at.n, channel)[probe];
      return sum;
    };
    bool stays = total(kMoving) > least_moving * float(scores.width);
    if (stays) {
      const Terms terms = at.y ? line_terms(at.n, at.y == 2)
                               : Terms{total(kWeight), total(kCorrelation), total(kPull)};
      const float variance = total(kVariance) / float(scores.width);
      float around = 0;
      for (int x = 0; x < scores.width; ++x) {
        around += scores.plane(at.n, kChange)[x] * scores.plane(at.n, kVariance)[x];
      }
      around = at_least(around, total(kChange) * variance);
      const bool is_spiky = total(kFourth) > spiky * variance * total(kVariance);
      const bool is_hidden = !is_spiky && total(kShowing) < least_showing * around;
      const bool is_floor = is_hidden || variance > most_variance;
      stays = terms.correlation > least_correlation * terms.weight &&
              fabsf(terms.pull) < following * terms.correlation && (at.y || !is_floor);
    }
    at.put(found, 0, stays ? 1.0f : 0.0f);
  }

 private:
  struct Terms {
    float weight = 0, correlation = 0, pull = 0;
  };

  // The second differences of the means of a square's columns, or of its rows.
  FR_INLINE void line_detail(int n, int probe, int frame, bool of_rows,
                             float (&fine)[kLength]) const {
    const float* corner = squares.plane(n, frame * kLength) + probe;
    const int64_t along = of_rows ? squares.channel_stride : squares.row_stride;
    const int64_t across = of_rows ? squares.row_stride : squares.channel_stride;
    FR_UNROLL for (int k = 0; k < kLength; ++k) fine[k] = 0;
    FR_NO_UNROLL for (int j = kRim; j < kRim + kSide; ++j) {
      FR_UNROLL for (int k = 0; k < kLength; ++k) fine[k] += corner[j * along + k * across];
    }
    FR_UNROLL for (int k = 0; k < kLength - 2; ++k) {
      fine[k] = (fine[k] - 2 * fine[k + 1] + fine[k + 2]) * (1.0f / kSide);
    }
  }

  FR_INLINE Terms line_terms(int n, bool of_rows) const {
    Terms terms;
    FR_NO_UNROLL for (int index = 0; index < scores.width; ++index) {
      const OnePixel probe{n, 0, index};
      const float moving = probe(scores, kMoving);
      if (moving == 0) continue;
      const int far = of_rows ? index - index % columns + (index + columns / 2) % columns
                              : (index + rows / 2 * columns) % scores.width;
      float a[kLength], b[kLength], energy = 0, shared = 0, pull = 0;
      line_detail(n, index, 0, of_rows, a), line_detail(n, far, 1, of_rows, b);
      FR_UNROLL for (int k = 1; k <= kSide; ++k) {
        const float ax = (a[k + 1] - a[k - 1]) / 2, bx = (b[k + 1] - b[k - 1]) / 2;
        energy += (ax * ax + bx * bx) / 2, shared += ax * bx, pull += (a[k] - b[k]) * (ax + bx) / 2;
      }
      const float along = probe(scores, of_rows ? kV : kU),
                  aside = probe(scores, of_rows ? kU : kV);
      const float scale = moving * along / (energy + kSide * probe(scores, kFaint));
      terms.weight += moving * (along * along + 0.05f * aside * aside);
      terms.correlation += scale * along * shared, terms.pull += scale * pull;
    }
    return terms;
  }
};

// in: the images. out: what was found, the scores, the squares. integers: the rows and the columns
// of probes. reals: the stages' numbers.
inline void probes(const FrStages& args) {
  const Planes images(args.in[0]), scores(args.out[1]), squares(args.out[2]);
  Planes found(args.out[0]);
  found.height = found.channels, found.channels = 1;
  const int rows = int(args.integers[0]), columns = int(args.integers[1]);
  const auto real = [&](int k) { return float(args.reals[k]); };
  const auto run = [&](const Planes& frame, const auto& stage) {
    run_stages(args, frame, [&](auto& stages) { stages.add(stage); });
  };
  run(squares, GatherProbes{images, squares, rows, columns});
  run(scores, ScoreProbes{squares, scores, real(0), real(1), real(2)});
  run(found, Verdict{squares, scores, found, rows, columns, real(3), real(4), real(5), real(6),
                     real(7), real(8)});
}

}  // namespace fr::mending
