// The sums of each row's segments. _kernels/mending/segments.py describes them.
#pragma once

#include "common/stages.h"

namespace fr::mending {

constexpr int kSegments = 8;
constexpr float kMostGain = 8;
// Each of these has the first frame's channel, and then the second one's.
enum SegmentChannel { kMean = 0, kSquare = 2, kLow = 4, kHigh = 6 };

// The lanes of a vector are neighbouring rows of the frames.
struct Segments {
  Planes images, out;
  int margin;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const int length = 4 * at_least(images.width / (4 * kSegments), 1);
    const int start = int(int64_t(at.y) * (images.width - length) / (kSegments - 1));
    const Int<V> wanted = at.columns() - margin;
    const Int<V> rows = clamp(wanted, Int<V>{}, Int<V>{} + (images.height - 1));
    Planes taller = images;  // only the first row of the footprint is read
    taller.height += 3;
    const auto taps = footprint<4>(at, taller, Int<V>{} + start, rows);
    const V one = broadcast<V>(1.0f);
    V sums[2] = {}, squares[2] = {}, counts[2] = {}, low[2] = {one, one}, high[2] = {};
    for (int c = 0; c < images.channels; ++c) {
      for (int x = 0; x < length; x += 4) {
        V values[2][4];
        FR_UNROLL for (int f = 0; f < 2; ++f) {
          Planes moved = images;
          moved.data += f * out.samples * images.sample_stride + x;
          taps.read(moved, c, 0, values[f]);
          V sum{}, count{};
          FR_UNROLL for (int k = 0; k < 4; ++k) {
            V& value = values[f][k];
            const auto known = value == value;
            low[f] = at_most(low[f], value);  // which passes over a NaN in this place
            value = known ? value : V{};
            sum += value, count += known ? one : V{};
          }
          sums[f] += sum, counts[f] += count, squares[f] += sum * sum / at_least(count, one);
        }
        FR_UNROLL for (int k = 0; k < 4; ++k) {
          const auto saturated = at_most(values[0][k], values[1][k]) >= 1;
          FR_UNROLL for (int f = 0; f < 2; ++f) {
            high[f] = at_least(high[f], saturated ? V{} : values[f][k]);
          }
        }
      }
    }
    const auto inside = wanted == rows;
    FR_UNROLL for (int f = 0; f < 2; ++f) {
      const V weight = inside & (counts[f] > 0) ? 1 / counts[f] : broadcast<V>(NAN);
      at.put(out, kMean + f, weight * sums[f]), at.put(out, kSquare + f, weight * squares[f]);
      at.put(out, kLow + f, inside ? low[f] : one), at.put(out, kHigh + f, inside ? high[f] : V{});
    }
  }
};

// in: the images. out: the segments. integers: the margin.
inline void segments(const FrStages& args) {
  const Planes images(args.in[0]), out(args.out[0]);
  const Segments stage{images, out, int(args.integers[0])};
  run_stages(args, out, [&](auto& stages) { stages.add(stage); }, images.width * images.channels);
}

}  // namespace fr::mending
