// Bilinear sampling at one pixel, or at one vector of pixels.
#pragma once

#include "common/tensor.h"

namespace fr {

// Whole in every float type, and far outside any frame.
constexpr int kFar = 1 << 29;

// Where sample n's flow starts in the image, along x (axis 0) or y (axis 1).
FR_INLINE int origin_of(const FrTensor& offset, int64_t n, int axis) {
  if (!offset.data) return 0;
  const int64_t origin = data_of<int64_t>(offset)[index_of(offset, n, axis)];
  return static_cast<int>(clamp<int64_t>(origin, -kFar / 2, kFar / 2));
}

// A position along one axis: the tap before it, and the way to the next. A NaN is in the fraction.
template <typename V>
struct Position {
  Int<V> tap;
  V fraction;
};

// The fraction comes from the shift alone, so it loses no precision on wide images.
template <typename V>
FR_INLINE Position<V> locate(Int<V> pixel, V shift, bool nearest) {
  // Bound before the cast: converting NaN or 1e30 to an integer is undefined.
  const V far = broadcast<V>(float{kFar});
  shift = clamp(shift, -far, far);
  V whole = Math<V>::floor(convertible(shift));
  V fraction = shift - whole;
  if (nearest) {
    whole = fraction >= Scalar<V>(0.5) ? whole + 1 : whole;
    fraction *= 0;
  }
  return {pixel + Math<V>::to_int(whole), fraction};
}

template <typename V>
FR_INLINE auto is_lost(const Position<V>& x, const Position<V>& y) {
  const V sum = x.fraction + y.fraction;
  return sum != sum;
}

// A position further out than this is not reflected, and reads the border. So does an infinite one.
constexpr int kMostReflected = kFar / 4;

template <typename I>
FR_INLINE I magnitude(I i) {
  return i < 0 ? -i : i;
}

// A tap that a reflected side of `size` pixels shows alike, less than one period from pixel 0.
template <typename I>
FR_INLINE I within_period(I tap, int size) {
  return magnitude(tap) > kMostReflected ? tap : tap % at_least(2 * (size - 1), 1);
}

// The pixel that stands for tap + k, with k from -1 to 2. To reflect, pass a tap within_period.
// The mirrors lie on the centres of the first and the last pixel.
template <typename I>
FR_INLINE I padded(I tap, int k, int size, bool reflects) {
  const I last = I{} + (size - 1);
  I pixel = tap + k;
  if (reflects) {
    const I once = magnitude(pixel), twice = at_most(once, magnitude(2 * last - once));
    pixel = magnitude(tap) > kMostReflected ? pixel : twice;
  }
  return clamp(pixel, I{}, last);
}

// Values at the four pixels around a position.
template <typename V>
struct Quad {
  V top_left, top_right, bottom_left, bottom_right;
};

template <typename V>
FR_INLINE Quad<V> zero_outside(const Quad<V>& q, Int<V> x, Int<V> y, int width, int height) {
  const auto left = (x >= 0) & (x < width), right = (x >= -1) & (x < width - 1);
  const auto top = (y >= 0) & (y < height), bottom = (y >= -1) & (y < height - 1);
  return {(top & left) ? q.top_left : V{}, (top & right) ? q.top_right : V{},
          (bottom & left) ? q.bottom_left : V{}, (bottom & right) ? q.bottom_right : V{}};
}

// At t = 0 this is a, bit for bit, even beside an infinite b.
template <typename V>
FR_INLINE V lerp(V a, V b, V t) {
  return t == 0 ? a : a + t * (b - a);
}

template <typename V>
FR_INLINE V interpolate(const Quad<V>& q, V right, V down) {
  return lerp(lerp(q.top_left, q.top_right, right), lerp(q.bottom_left, q.bottom_right, right),
              down);
}

template <typename V>
FR_INLINE V mix(V a, V b, V t) {
  return t == 0 ? a : (1 - t) * a + t * b;
}

// interpolate to within rounding, but each tap's rounding shrinks with its weight. The gradient of
// a normalised splat needs that, because it is huge at the pixels that got the least weight.
template <typename V>
FR_INLINE V weigh(const Quad<V>& q, V right, V down) {
  return mix(mix(q.top_left, q.top_right, right), mix(q.bottom_left, q.bottom_right, right), down);
}

// Adds grad times the interpolation's right-hand derivatives along x and y, rounded as in weigh.
template <typename V>
FR_INLINE void add_slopes(const Quad<V>& q, V right, V down, V grad, V& along_x, V& along_y) {
  const V top = q.top_right - q.top_left, bottom = q.bottom_right - q.bottom_left;
  const V before = q.bottom_left - q.top_left, after = q.bottom_right - q.top_right;
  along_x += grad * ((1 - down) * top + down * bottom);
  along_y += grad * ((1 - right) * before + right * after);
}

// The step to a neighbour. At t = 0 the neighbour has no weight, so its NaN must not spread.
template <typename V>
FR_INLINE V rise(V from, V to, V t) {
  const V step = to - from;
  return t == 0 ? (is_finite(step) ? step : V{}) : step;
}

// The two derivatives of add_slopes, for taps of which some are not finite.
template <typename V>
FR_INLINE void slopes_beside_gaps(const Quad<V>& q, V right, V down, V& along_x, V& along_y) {
  along_x =
      mix(rise(q.top_left, q.top_right, right), rise(q.bottom_left, q.bottom_right, right), down);
  along_y =
      rise(lerp(q.top_left, q.top_right, right), lerp(q.bottom_left, q.bottom_right, right), down);
}

// A slower add_slopes for taps that may be NaN or infinite. Those without weight have no effect,
// and under a gradient of 0 none has.
template <typename Taps, typename V>
FR_INLINE void add_slopes_with_gaps(const Taps& q, V right, V down, V grad, V& along_x,
                                    V& along_y) {
  V usual_x = along_x, usual_y = along_y, slope_x, slope_y;
  add_slopes(q, right, down, grad, usual_x, usual_y);
  slopes_beside_gaps(q, right, down, slope_x, slope_y);
  along_x = is_finite(usual_x) ? usual_x : along_x + weighted(grad, slope_x);
  along_y = is_finite(usual_y) ? usual_y : along_y + weighted(grad, slope_y);
}

// The adjoint of interpolate: each pixel's share of a value.
template <typename V>
FR_INLINE Quad<V> share_out(V value, V right, V down) {
  const V top = value * (1 - down), bottom = value * down;
  return {top * (1 - right), top * right, bottom * (1 - right), bottom * right};
}

}  // namespace fr
