// Bicubic sampling at one pixel, or at one vector of pixels. Its functions overload resample.h's.
#pragma once

#include "common/resample.h"

namespace fr {

// Values at the taps from one before a position's own to two after it.
template <typename V>
struct Four {
  V at[4];

  FR_INLINE V& operator[](int k) { return at[k]; }
  FR_INLINE const V& operator[](int k) const { return at[k]; }
};

// Values at the sixteen pixels around a position, row by row.
template <typename V>
using Square = Four<Four<V>>;

// Keys' kernel with grid_sample's parameter.
constexpr float kKeys = -0.75f;

template <typename V>
FR_INLINE Four<V> cubic_weights(V t) {
  const V s = 1 - t, outer = kKeys * t * s;
  return {outer * s, 1 + t * t * ((kKeys + 2) * t - (kKeys + 3)),
          1 + s * s * ((kKeys + 2) * s - (kKeys + 3)), outer * t};
}

template <typename V>
FR_INLINE Four<V> cubic_slopes(V t) {
  const V s = 1 - t;
  return {kKeys * s * (1 - 3 * t), t * (3 * (kKeys + 2) * t - 2 * (kKeys + 3)),
          s * (2 * (kKeys + 3) - 3 * (kKeys + 2) * s), kKeys * t * (2 - 3 * t)};
}

// The weighted steps from the position's own tap to the others. Equal taps give exactly 0.
template <typename V>
FR_INLINE V weigh_steps(const Four<V>& p, const Four<V>& weights) {
  return weights[0] * (p[0] - p[1]) + weights[2] * (p[2] - p[1]) + weights[3] * (p[3] - p[1]);
}

// At t = 0 this is the position's own tap, bit for bit, even beside an infinite one.
template <typename V>
FR_INLINE V cubic(const Four<V>& p, V t) {
  return t == 0 ? p[1] : p[1] + weigh_steps(p, cubic_weights(t));
}

template <typename V>
FR_INLINE V interpolate(const Square<V>& q, V right, V down) {
  return cubic<V>({cubic(q[0], right), cubic(q[1], right), cubic(q[2], right), cubic(q[3], right)},
                  down);
}

template <typename V>
FR_INLINE void add_slopes(const Square<V>& q, V right, V down, V grad, V& along_x, V& along_y) {
  const Four<V> weights = cubic_weights(right), slopes = cubic_slopes(right);
  Four<V> values, rises;
  FR_UNROLL for (int row = 0; row < 4; ++row) {
    values[row] = q[row][1] + weigh_steps(q[row], weights);
    rises[row] = weigh_steps(q[row], slopes);
  }
  along_x += grad * (rises[1] + weigh_steps(rises, cubic_weights(down)));
  along_y += grad * weigh_steps(values, cubic_slopes(down));
}

template <typename V>
FR_INLINE V slope_beside_gaps(const Four<V>& p, V t) {
  const Four<V> slopes = cubic_slopes(t);
  return slopes[0] * rise(p[1], p[0], t) + slopes[2] * rise(p[1], p[2], t) +
         slopes[3] * rise(p[1], p[3], t);
}

template <typename V>
FR_INLINE void slopes_beside_gaps(const Square<V>& q, V right, V down, V& along_x, V& along_y) {
  Four<V> values, rises;
  FR_UNROLL for (int row = 0; row < 4; ++row) {
    values[row] = cubic(q[row], right), rises[row] = slope_beside_gaps(q[row], right);
  }
  along_x = cubic(rises, down), along_y = slope_beside_gaps(values, down);
}

// The adjoint of interpolate: each pixel's share of a value.
template <typename V>
FR_INLINE Square<V> share_out_cubic(V value, V right, V down) {
  const Four<V> columns = cubic_weights(right), rows = cubic_weights(down);
  Square<V> q;
  FR_UNROLL for (int row = 0; row < 4; ++row) {
    FR_UNROLL for (int k = 0; k < 4; ++k) q[row][k] = value * rows[row] * columns[k];
  }
  return q;
}

}  // namespace fr
