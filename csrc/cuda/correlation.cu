// The cost volume. Each warp keeps one row of a few channels in shared memory, wide enough for a
// group of displacements along it.
#include "common/correlation.h"
#include "cuda/access.cuh"

namespace fr {
namespace {

constexpr int kShiftsAtOnce = 9, kChannelsAtOnce = 8, kStripWidth = 2 * kWarp;

struct Correlation {
  FrPair pair;
  PatchAxis vertical, horizontal;
  int group;  // displacements that one strip serves
  Tiling tiling;

  explicit Correlation(const FrCorrelation& args)
      : pair(args.pair),
        vertical(args, 0),
        horizontal(args, 1),
        group(at_most(kShiftsAtOnce, kWarp / horizontal.step + 1)),
        tiling{pair.x.size[0], height_of(pair.x), width_of(pair.x)} {}

  // Fills the warp's strip, so that [k * kStripWidth + i] is channel c + k at x + i, or 0.
  template <typename A, typename T = typename A::Type>
  FR_DEVICE const T* stage(const FrTensor& t, int64_t n, int64_t c, int y, int x) const {
    T* strip = shared<T>() + thread_y() * kChannelsAtOnce * kStripWidth + thread_x();
    __syncwarp();
    for (int i = 0; thread_x() + i < kWarp + (group - 1) * horizontal.step; i += kWarp) {
      const bool inside = tiling.has(y, x + i);
#pragma unroll
      for (int k = 0; k < kChannelsAtOnce; ++k) {
        strip[k * kStripWidth + i] =
            inside && c + k < t.size[1] ? A::get(t, n, c + k, y, x + i) : 0;
      }
    }
    __syncwarp();
    return strip;
  }
};

// A plane of the tiling is one sample's group of displacements.
template <typename A, typename T = typename A::Type>
struct Forward : Correlation {
  T scale;
  int groups;  // in a row of the patch

  explicit Forward(const FrCorrelation& args)
      : Correlation(args),
        scale(correlation_scale<T>(args)),
        groups(ceil_div(horizontal.count, group)) {
    tiling.planes *= int64_t{groups} * vertical.count;
  }

  FR_DEVICE void operator()() const {
    const int64_t plane = tiling.plane();
    const int top = tiling.top(), left = tiling.left();
    const int64_t row = plane / groups, n = row / vertical.count;
    const int i = int(row - n * vertical.count), j = int(plane - row * groups) * group;
    if (top + thread_y() < tiling.height) score(n, i, j, top + thread_y(), left + thread_x());
  }

  // From row i and column j of the patch on.
  FR_DEVICE void score(int64_t n, int i, int j, int y, int x) const {
    const int count = at_most(group, horizontal.count - j);
    const int other = y + vertical.shift(i);
    const bool inside = tiling.has(y, x);
    T sums[kShiftsAtOnce] = {};
    for (int64_t c = 0; c < pair.x.size[1] && tiling.has(other, 0); c += kChannelsAtOnce) {
      T a[kChannelsAtOnce];
#pragma unroll
      for (int k = 0; k < kChannelsAtOnce; ++k) {
        a[k] = inside && c + k < pair.x.size[1] ? A::get(pair.x, n, c + k, y, x) : 0;
      }
      const T* b = stage<A>(pair.y, n, c, other, x + horizontal.shift(j));
#pragma unroll
      for (int s = 0; s < kShiftsAtOnce; ++s) {
        if (s >= count) break;
#pragma unroll
        for (int k = 0; k < kChannelsAtOnce; ++k) {
          sums[s] += a[k] * b[k * kStripWidth + s * horizontal.step];
        }
      }
    }
#pragma unroll
    for (int s = 0; s < kShiftsAtOnce; ++s) {
      const int64_t d = int64_t{i} * horizontal.count + j + s;
      if (inside && s < count) A::put(pair.out, n, d, y, x, sums[s] * scale);
    }
  }
};

// The gradient of one input is the other input's neighbourhood, weighted by the volume's
// gradient. For the second input every displacement is reversed, and the weights move with it.
// A plane of the tiling is a few channels of one sample.
template <typename A, typename T = typename A::Type>
struct Backward : Correlation {
  T scale;
  FrTensor features, out;
  int sign;
  int64_t chunks;

  Backward(const FrCorrelation& args, bool second)
      : Correlation(args),
        scale(correlation_scale<T>(args)),
        features(second ? args.pair.x : args.pair.y),
        out(second ? args.pair.grad_y : args.pair.grad_x),
        sign(second ? -1 : 1),
        chunks(ceil_div<int64_t>(out.size[1], kChannelsAtOnce)) {
    tiling.planes *= chunks;
  }

  FR_DEVICE void operator()() const {
    const int64_t plane = tiling.plane();
    const int top = tiling.top(), left = tiling.left();
    const int64_t n = plane / chunks, c = (plane - n * chunks) * kChannelsAtOnce;
    const int y = top + thread_y(), x = left + thread_x();
    if (y >= tiling.height) return;
    T sums[kChannelsAtOnce] = {};
    for (int i = 0; i < vertical.count; ++i) {
      for (int j = 0; j < horizontal.count; j += group) add(sums, n, c, i, j, y, x);
    }
#pragma unroll
    for (int k = 0; k < kChannelsAtOnce; ++k) {
      if (x < tiling.width && c + k < out.size[1]) {
        A::put(out, n, c + k, y, x, sums[k] * scale);
      }
    }
  }

  // The group of displacements from row i and column j of the patch on.
  FR_DEVICE void add(T* sums, int64_t n, int64_t c, int i, int j, int y, int x) const {
    const int count = at_most(group, horizontal.count - j);
    const int other = y + sign * vertical.shift(i);
    if (!tiling.has(other, 0)) return;
    T weights[kShiftsAtOnce];
#pragma unroll
    for (int s = 0; s < kShiftsAtOnce; ++s) {
      const int64_t d = int64_t{i} * horizontal.count + j + s;
      const int at_y = sign < 0 ? other : y, at_x = sign < 0 ? x - horizontal.shift(j + s) : x;
      const bool counts = s < count && tiling.has(at_y, at_x);
      weights[s] = counts ? A::get(pair.grad, n, d, at_y, at_x) : 0;
    }
    const int leftmost = sign * horizontal.shift(sign < 0 ? j + count - 1 : j);
    const T* strip = stage<A>(features, n, c, other, x + leftmost);
#pragma unroll
    for (int s = 0; s < kShiftsAtOnce; ++s) {
      if (s >= count) break;
      const T* at = strip + sign * horizontal.shift(j + s) - leftmost;
#pragma unroll
      for (int k = 0; k < kChannelsAtOnce; ++k) sums[k] += weights[s] * at[k * kStripWidth];
    }
  }
};

void correlation(const FrCorrelation& args) {
  const FrPair& pair = args.pair;
  const Stream stream(pair.context);
  const auto launch = [&](auto kernel) {
    const size_t shared_size = kWarps * kChannelsAtOnce * kStripWidth * sizeof kernel.scale;
    stream.launch(kernel, shared_size);
  };
  with_access({pair.x, pair.y}, [&](auto access) {
    using A = decltype(access);
    if (!pair.grad.data) return launch(Forward<A>(args));
    if (pair.grad_x.data) launch(Backward<A>(args, false));
    if (pair.grad_y.data) launch(Backward<A>(args, true));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_correlation(const FrCorrelation* args, int size) {
  return fr::enter(args, size, fr::correlation);
}
