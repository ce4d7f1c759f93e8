// Convex upsampling: each fine pixel is a weighted mean of the nine coarse vectors around it.
#pragma once

#include "common/tensor.h"

namespace fr {

// Neighbour k lies k / 3 - 1 rows down and k % 3 - 1 columns to the right.
constexpr int kNeighbours = 9;

FR_INLINE int factor_of(const FrUpsample& args) { return int(args.factor); }

// The weights of one fine pixel, or of a vector of them. Each argument that is a function takes k.
template <typename V>
struct Convex {
  V weights[kNeighbours];  // not yet divided by their sum
  V gain;                  // the factor over that sum

  template <typename Logit>
  FR_INLINE Convex(Logit logit, int factor) {
    V top = logit(0), sum{};
    FR_UNROLL for (int k = 1; k < kNeighbours; ++k) top = at_least(logit(k), top);
    FR_UNROLL for (int k = 0; k < kNeighbours; ++k) sum += weights[k] =
        Math<V>::exp(logit(k) - top);
    gain = quotient(broadcast<V>(Scalar<V>(factor)), sum);
  }

  // One component of the result, from that of the neighbours.
  template <typename Near>
  FR_INLINE V blend(Near near) const {
    V sum{};
    FR_UNROLL for (int k = 0; k < kNeighbours; ++k) sum += weights[k] * near(k);
    return sum * gain;
  }

  // Calls put(k, the gradient of that logit), given the gradient of the result.
  template <typename NearU, typename NearV, typename Put>
  FR_INLINE void to_logits(V grad_u, V grad_v, NearU u, NearV v, Put put) const {
    // Relative to the centre, so that a large motion which all nine share costs no precision.
    V grads[kNeighbours], mean{}, sum{};
    FR_UNROLL for (int k = 0; k < kNeighbours; ++k) {
      grads[k] = grad_u * (u(k) - u(4)) + grad_v * (v(k) - v(4));
      mean += weights[k] * grads[k], sum += weights[k];
    }
    mean = quotient(mean, sum);
    FR_UNROLL for (int k = 0; k < kNeighbours; ++k) put(k, weights[k] * gain * (grads[k] - mean));
  }

  // Calls add(9 * component + k, what this pixel gives to that neighbour's gradient).
  template <typename Add>
  FR_INLINE void to_shares(V grad_u, V grad_v, Add add) const {
    const V u = grad_u * gain, v = grad_v * gain;
    FR_UNROLL for (int k = 0; k < kNeighbours; ++k) {
      add(k, weights[k] * u), add(kNeighbours + k, weights[k] * v);
    }
  }
};

// Writes one element of the flow's gradient: the shares that its nine neighbours hold for it.
template <typename T>
FR_INLINE void collect_shares(const FrTensor& shares, const FrTensor& grad_flow, int64_t n, int c,
                              int y, int x) {
  T sum = 0;
  FR_UNROLL for (int k = 0; k < kNeighbours; ++k) {
    const int row = y + 1 - k / 3, column = x + 1 - k % 3;
    if (row >= 0 && row < height_of(shares) && column >= 0 && column < width_of(shares)) {
      sum += data_of<T>(shares)[index_of(shares, n, kNeighbours * c + k, row, column)];
    }
  }
  write(grad_flow, index_of(grad_flow, n, c, y, x), sum);
}

}  // namespace fr
