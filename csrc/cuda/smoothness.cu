// A thread takes the two stencils that start at one pixel, and weighs them once for all channels.
#include "common/smoothness.h"
#include "cuda/loss.cuh"

namespace fr {
namespace {

template <typename A, bool kBackward, typename T = typename A::Type>
struct Smoother {
  FrLoss loss;
  Smoothness<T> maths;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    if constexpr (kBackward) {
      put_gradients(tiling.plane(), tiling.top(), tiling.left());
    } else {
      map_and_sum<A>(loss, tiling, [&](int64_t n, int top, int left, auto put) {
        const int y = top + thread_y(), x = left + thread_x();
        if (!tiling.has(y, x)) return;
        const T weights[2] = {weight(n, y, x, 0), weight(n, y, x, 1)};
        for (int64_t c = 0; c < loss.x.size[1]; ++c) {
          T value = 0;
#pragma unroll
          for (int axis = 0; axis < 2; ++axis) {
            if (!fits(y, x, axis)) continue;
            value += weights[axis] * maths.penalty.value(difference(n, c, y, x, axis));
          }
          put(c, y, x, value, 1);
        }
      });
    }
  }

  // The block also covers the stencils that reach into its tile from above and from the left.
  FR_DEVICE void put_gradients(int64_t n, int top, int left) const {
    const int y = top - maths.order + thread_y(), x = left - maths.order + thread_x();
    const T weights[2] = {weight(n, y, x, 0), weight(n, y, x, 1)};
    T* const slopes = shared<T>() + thread_index();
    for (int64_t c = 0; c < loss.x.size[1]; ++c) {
#pragma unroll
      for (int axis = 0; axis < 2; ++axis) {
        T slope = 0;
        if (fits(y, x, axis)) {
          slope = weights[axis] * maths.penalty.slope(difference(n, c, y, x, axis)) *
                  A::get(loss.grad, n, c, y, x);
        }
        slopes[axis * kThreads] = slope;
      }
      __syncthreads();
      if (y >= top && x >= left && tiling.has(y, x)) {
        const T along = maths.difference([&](int i) { return slopes[-i]; });
        const T down = maths.difference([&](int i) { return slopes[kThreads - i * kWarp]; });
        A::put(loss.grad_x, n, c, y, x, along + down);
      }
      __syncthreads();
    }
  }

  FR_DEVICE bool fits(int y, int x, int axis) const {
    return tiling.has(y, x) && tiling.has(y + axis * maths.order, x + (1 - axis) * maths.order);
  }

  static FR_DEVICE T along(const FrTensor& t, int64_t n, int64_t c, int y, int x, int axis, int i) {
    return A::get(t, n, c, y + axis * i, x + (1 - axis) * i);
  }

  FR_DEVICE T difference(int64_t n, int64_t c, int y, int x, int axis) const {
    return maths.difference([&](int i) { return along(loss.x, n, c, y, x, axis, i); });
  }

  FR_DEVICE T weight(int64_t n, int y, int x, int axis) const {
    if (!loss.y.data || !fits(y, x, axis)) return maths.scale[axis];
    T strength = 0;
    sweep_channels(
        0, loss.y.size[1], 1,
        [&](int64_t c) {
          return along(loss.y, n, c, y, x, axis, maths.order) -
                 along(loss.y, n, c, y, x, axis, maths.edge_start);
        },
        [&](int64_t, T step) { strength += maths.strength(step); });
    return maths.weight(strength, axis);
  }
};

void smoothness(const FrSmoothness& args) {
  const FrLoss& loss = args.loss;
  Tiling tiling{loss.x.size[0], height_of(loss.x), width_of(loss.x)};
  with_access({loss.x, loss.y}, [&](auto access) {
    using A = decltype(access);
    using T = typename A::Type;
    const Smoothness<T> maths(args);
    if (!loss.grad.data) return launch_forward(loss, Smoother<A, false>{loss, maths, tiling});
    tiling.tile_height -= maths.order, tiling.tile_width -= maths.order;
    Stream(loss.context).launch(Smoother<A, true>{loss, maths, tiling}, 2 * kThreads * sizeof(T));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_smoothness(const FrSmoothness* args, int size) {
  return fr::enter(args, size, fr::smoothness);
}
