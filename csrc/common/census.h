// The census distance between two pixels of two images.
//
// It is the same seen from either pixel, and its derivative only changes sign.
#pragma once

#include "common/penalty.h"
#include "common/tensor.h"

namespace fr {

// Grey levels are kept relative to mid-grey, where floats are denser than near 255.
constexpr float kMidGrey = 0.5f;

template <typename T>
FR_INLINE T grey_weight(int64_t channel, int64_t channels) {
  if (channels != 3) return 255 / static_cast<T>(channels);
  return channel == 0 ? T(255 * 0.2989) : channel == 1 ? T(255 * 0.5870) : T(255 * 0.1140);
}

// The grey level outside the image.
template <typename T>
FR_INLINE T black(int64_t channels) {
  return -T(kMidGrey) * (channels == 3 ? T(255 * (0.2989 + 0.5870 + 0.1140)) : T(255));
}

// Takes the step in grey level from one pixel to the other, in x and in y - x. Rounded apart, the
// grey levels of two similar images would lose the digits in which they differ.
template <typename V>
class CensusPair {
  using T = Scalar<V>;

 public:
  CensusPair() = default;
  FR_INLINE CensusPair(V step_x, V change) {
    const V step_y = step_x + change;
    scale_x_ = scaled_rsqrt(step_x * step_x + kSoftness);
    scale_y_ = scaled_rsqrt(step_y * step_y + kSoftness);
    // In this form it is exactly 0 for equal images, however the products are fused.
    gap_ = step_x * (scale_x_ - scale_y_) - change * scale_y_;
  }

  FR_INLINE V distance() const {
    const V square = gap_ * gap_;
    return quotient(square, square + kKnee);
  }

  // The distance and its slope along the step in x, which so share one division.
  FR_INLINE Sloped<V> evaluate() const {
    const V ratio = quotient(broadcast<V>(1.0f), gap_ * gap_ + kKnee), part = gap_ * ratio;
    return {gap_ * part, (part * ratio) * (scale_x_ * scale_x_ * scale_x_)};
  }

  // What the slopes leave out, for the caller to apply to their sum.
  static FR_INLINE T slope_factor() { return 2 * kKnee * kSoftness / (kGain * kGain); }

  // grad times the distance's derivatives with respect to the steps in x and in y.
  FR_INLINE void slopes(V grad, V& by_x, V& by_y) const {
    const V bend = gap_ * gap_ + kKnee;
    const V by_gap = quotient(grad * gap_, bend * bend);
    by_x = by_gap * (scale_x_ * scale_x_ * scale_x_);
    by_y = -by_gap * (scale_y_ * scale_y_ * scale_y_);
  }

 private:
  // The scales, and so the gap, are kGain times the formula's. The knee is scaled to match.
  static constexpr T kGain = kRsqrtGain<V>;
  static constexpr T kSoftness = T(0.81), kKnee = kGain * kGain * T(0.1);
  V scale_x_, scale_y_, gap_;
};

}  // namespace fr
