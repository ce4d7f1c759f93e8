// What the stages of the objects model share.
//
// `images`, `grey`, `features` and `usable` hold all first frames and then all second ones. A flow
// has as many samples, and so both directions, or only the first half.
#pragma once

#include "common/stages.h"

// Unrolls on every device, where the loop's arrays must stay in registers.
#if defined(__CUDA_ARCH__)
#define FR_UNROLL_ALL _Pragma("unroll")
#elif defined(__CUDACC__)
#define FR_UNROLL_ALL
#else
#define FR_UNROLL_ALL _Pragma("GCC unroll 16")
#endif

namespace fr::objects {

template <typename V>
FR_INLINE V absolute(V x) {
  return Math<V>::abs(x);
}

template <typename V>
FR_INLINE V inverse_root(V x) {
  return scaled_rsqrt(x) * (1.0f / kRsqrtGain<V>);
}

template <typename V>
FR_INLINE V unit(V x) {
  return clamp(x, V{}, V{} + 1);
}

// Falls from 1 much as exp(-x) does, and costs less. It stays clear of subnormal numbers.
template <typename V>
FR_INLINE V likeness(V x) {
  V falling = quotient(V{} + 8, 8 + at_most(x, V{} + 64));
  FR_UNROLL_ALL for (int i = 0; i < 3; ++i) falling *= falling;
  return falling;
}

// The sum of the channels' absolute differences between the pixel and a neighbour.
template <typename At, typename V = typename At::Value>
FR_INLINE V contrast(const At& at, const Planes& images, int dy, int dx) {
  V sum{};
  for (int c = 0; c < images.channels; ++c) sum += absolute(at(images, c) - at(images, c, dy, dx));
  return sum;
}

// 1 where a vector can be checked. It fades to 0 within a pixel of where the vector leaves the
// frame or ends on a pixel that is not usable, and is 0 where it starts on one.
template <typename At, typename V>
FR_INLINE V comparable(const At& at, const Planes& frame, const Planes& usable, V u, V v) {
  const V x = At::real(at.columns()), y = At::real(at.rows());
  const V inside = unit(at_most((x + 1) + u, (float(frame.width) - x) - u)) *
                   unit(at_most((y + 1) + v, (float(frame.height) - y) - v));
  if (!usable.data) return inside;
  return inside * at(usable) * sampler_after(at, usable, u, v)(usable.opposite());
}

constexpr int kGround = 8;  // how far from a small thing its ground is looked at

// Whether the pixel differs from the ground by more than `least` on three sides.
template <typename At, typename V = typename At::Value>
FR_INLINE auto stands_out(const At& at, const Planes& grey, float least) {
  V sides{};
  FR_UNROLL_ALL for (int k = 0; k < 4; ++k) {
    const int step = k % 2 ? kGround : -kGround;
    const V ground = at(grey, 0, k / 2 ? step : 0, k / 2 ? 0 : step);
    sides += absolute(ground - at(grey)) > least ? V{} + 1 : V{};
  }
  return sides > 2.5f;
}

// The sum over a square of scratch.
template <int kRadius, typename At, typename V = typename At::Value>
FR_INLINE V box_sum(const At& at, const Planes& planes, int c) {
  V sum{};
  FR_UNROLL for (int dy = -kRadius; dy <= kRadius; ++dy) {
    V row = at(planes, c, dy, -kRadius);
    FR_UNROLL for (int dx = 1 - kRadius; dx <= kRadius; ++dx) row += at(planes, c, dy, dx);
    sum += row;
  }
  return sum;
}

}  // namespace fr::objects
