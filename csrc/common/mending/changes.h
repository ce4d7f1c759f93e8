// How the light would have changed at each vertical shift. _kernels/mending/changes.py says more.
#pragma once

#include "common/mending/segments.h"

namespace fr::mending {

enum ChangeChannel { kTexture, kEven, kUneven, kScaled, kContrast };

// The column of a pixel is its shift, plus the reach.
struct Changes {
  static constexpr int kStrips = 8, kRows = 12;
  Planes segments, out;
  float faint_block, faint_row, scatter, slope, doubt, scaled, harmless;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V one = broadcast<V>(1.0f);
    V total{}, sums[2] = {}, squares[2] = {}, blocks{}, strips{};
    V quarter_rises[4] = {}, quarter_counts[4] = {};
    FR_NO_UNROLL for (int strip = 0; strip < kStrips; ++strip) {
      V strip_rise{}, strip_count{};
      int rows[kRows];
      FR_UNROLL for (int j = 0; j < kRows; ++j) rows[j] = sampled_row(strip * in_strip() + j);
      FR_UNROLL for (int k = 0; k < kSegments; ++k) {
        V rise{}, count{};
        FR_UNROLL for (int j = 0; j < kRows; ++j) {
          if (j >= in_strip()) break;
          const Both<V> level = read(at, kMean, k, rows[j]), square = read(at, kSquare, k, rows[j]);
          count += level.known, rise += level.b - level.a;
          sums[0] += level.a, sums[1] += level.b, squares[0] += square.a, squares[1] += square.b;
        }
        blocks += vote(rise, count), strip_rise += rise, strip_count += count;
        quarter_rises[k / 2] += rise, quarter_counts[k / 2] += count;
      }
      strips += vote(strip_rise, strip_count), total += strip_count;
    }
    V quarters{}, means[2], variances[2];
    FR_UNROLL for (int k = 0; k < 4; ++k) quarters += vote(quarter_rises[k], quarter_counts[k]);
    total = at_least(total, one);
    FR_UNROLL for (int f = 0; f < 2; ++f) {
      means[f] = sums[f] / total;
      variances[f] = at_least(squares[f] / total - means[f] * means[f], V{}) + 1e-6f;
    }
    const V gain =
        clamp(Math<V>::sqrt(variances[0] / variances[1]), one / kMostGain, one * kMostGain);
    const V contrast = at_least(gain, 1 / gain);
    const V parts = at_most(Math<V>::abs(strips), Math<V>::abs(quarters)) / total - doubt;
    const V even = at_least(Math<V>::abs(blocks) / total, contrast > scaled ? parts : V{});
    const V change = (means[1] - means[0]) / harmless;
    at.put(out, kEven, 2 * change * change > variances[0] + variances[1] ? even : V{});
    at.put(out, kContrast, contrast);
    compare_rows(at, gain, means[0] - gain * means[1]);
  }

 private:
  // A segment of both frames. All three are 0 unless both are known.
  template <typename V>
  struct Both {
    V a, b, known;
  };

  FR_INLINE int height() const { return segments.width - out.width - 1; }
  FR_INLINE int in_strip() const { return at_most(height() / kStrips, int(kRows)); }
  FR_INLINE int sampled_row(int index) const {
    const int count = kStrips * in_strip();
    return int(int64_t(index) * height() / count) + index * index / 3 % (height() / count);
  }

  template <typename At, typename V = typename At::Value>
  FR_INLINE Both<V> read(const At& at, int channel, int k, int y) const {
    Planes moved = segments;
    moved.data += k * segments.row_stride + y + 1;
    const V a = broadcast<V>(moved.plane(at.n, channel)[out.width / 2]), b = at(moved, channel + 1);
    const auto known = a + b == a + b;
    return {known ? a : V{}, known ? b : V{}, known ? broadcast<V>(1.0f) : V{}};
  }

  // The soft sign of a rise, for each of the segments that were summed.
  template <typename V>
  FR_INLINE V vote(V rise, V count) const {
    return count * rise / (Math<V>::abs(rise) + faint_block * at_least(count, broadcast<V>(1.0f)));
  }

  template <typename At, typename V>
  FR_INLINE void compare_rows(const At& at, V gain, V offset) const {
    const V one = broadcast<V>(1.0f);
    V rows{}, texture{}, amplitudes{}, changed[2][2] = {};
    FR_NO_UNROLL for (int index = 0; index < kStrips * in_strip(); ++index) {
      const int y = sampled_row(index);
      Both<V> levels[kSegments];
      V count{}, a{}, b{}, a_slope{}, b_slope{}, aa{}, ab{}, bb{};
      FR_UNROLL for (int k = 0; k < kSegments; ++k) {
        levels[k] = read(at, kMean, k, y);
        count += levels[k].known, a += levels[k].a, b += levels[k].b;
        const Both<V> above = read(at, kMean, k, y - 1), below = read(at, kMean, k, y + 1);
        const V weight = 0.5f * levels[k].known * above.known * below.known;
        a_slope += weight * (below.a - above.a), b_slope += weight * (below.b - above.b);
      }
      const V usable = count >= 4 ? one : V{}, inverse = 1 / at_least(count, one);
      a *= inverse, b *= inverse;
      FR_UNROLL for (int k = 0; k < kSegments; ++k) {
        const V first = levels[k].a - levels[k].known * a,
                second = levels[k].b - levels[k].known * b;
        aa += first * first, ab += first * second, bb += second * second;
      }
      aa *= inverse, ab *= inverse, bb *= inverse;
      const V amplitude = Math<V>::sqrt(Math<V>::sqrt((aa + 1e-7f) * (bb + 1e-7f)));
      rows += usable, texture += usable * ab / amplitude, amplitudes += usable * amplitude;
      const V unlike = 2 * (Math<V>::sqrt(aa * bb) - ab);
      FR_UNROLL for (int fitted = 0; fitted < 2; ++fitted) {
        const V g = fitted ? gain : one, change = Math<V>::abs(g * b + (fitted ? offset : V{}) - a);
        const V slopes = inverse * (Math<V>::abs(a_slope) + g * Math<V>::abs(b_slope));
        FR_UNROLL for (int kind = 0; kind < 2; ++kind) {
          const V square = at_least(kind ? g * unlike : aa - 2 * g * ab + g * g * bb, V{});
          const V allowed = faint_row + scatter * Math<V>::sqrt(square) + slope * slopes;
          changed[fitted][kind] += usable * clamp(2 * change / allowed - 1.5f, V{}, one);
        }
      }
    }
    rows = at_least(rows, one);
    at.put(out, kTexture, texture / at_least(amplitudes, 1e-9f * rows));
    at.put(out, kUneven, at_most(changed[0][0], changed[1][0]) / rows);
    at.put(out, kScaled, at_most(changed[0][1], changed[1][1]) / rows);
  }
};

// in: the segments. out: the changes. reals: the stage's numbers.
inline void changes(const FrStages& args) {
  const Planes segments(args.in[0]), out(args.out[0]);
  const auto real = [&](int k) { return float(args.reals[k]); };
  const Changes stage{segments, out, real(0), real(1), real(2), real(3), real(4), real(5), real(6)};
  run_stages(args, out, [&](auto& stages) { stages.add(stage); }, 2000);
}

}  // namespace fr::mending
