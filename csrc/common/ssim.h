// SSIM from the moments of s = x + y and d = x - y, in a form that cannot exceed 1.
#pragma once

#include "common/window.h"

namespace fr {

template <typename T>
struct Ssim : Window<T> {
  using Window<T>::centre, Window<T>::radius;
  using Args = FrSsim;
  static constexpr int kMoments = 4;
  static constexpr bool kBox = false;

  bool luminance;
  T c1, c2;
  T bias, gain;                   // the map is bias + gain * SSIM
  T taps[FR_MAX_WINDOW / 2 + 1];  // from the centre outward

  explicit Ssim(const FrSsim& args)
      : Window<T>(args.window, args.padding, args.data_range, 4),
        luminance(args.luminance != 0),
        c1(static_cast<T>(1e-4 * args.data_range * args.data_range)),
        c2(static_cast<T>(9e-4 * args.data_range * args.data_range)),
        bias(args.as_loss ? T(0.5) : T(0)),
        gain(args.as_loss ? T(-0.5) : T(1)),
        taps{} {
    for (int k = 0; k <= radius; ++k) taps[k] = static_cast<T>(args.taps[radius + k]);
  }

  // s - centre, and d.
  template <typename V>
  FR_INLINE Maps<V, 2> signals(V x, V y) const {
    return {{x + y - centre, x - y}};
  }

  FR_INLINE Maps<T, 2> padding_signals(Offsets<T> offsets = {}) const {
    return {{-(centre + (offsets.x + offsets.y)), offsets.y - offsets.x}};
  }

  static FR_INLINE bool are_finite(T s, T) { return is_finite(s); }

  template <typename V>
  static FR_INLINE V remoteness(V centred_s, V d) {
    return Math<V>::abs(centred_s) + Math<V>::abs(d);
  }

  // moments holds the windowed means of s - centre, d and their squares.
  template <typename V>
  FR_INLINE V value(const Maps<V, 4>& moments, Offsets<T> offsets = {}) const {
    const Parts<V> p = parts(moments, offsets);
    return bias + gain * ((1 - p.shift) * (1 - p.spread));
  }

  // The maps whose blurs give the gradients: for x, for the factors of s and of d, and for y.
  template <typename V>
  FR_INLINE Maps<V, 4> coefficients(const Maps<V, 4>& moments, V grad,
                                    Offsets<T> offsets = {}) const {
    const Parts<V> p = parts(moments, offsets);
    const V mean_s = moments.at[0], mean_d = moments.at[1];
    const V by_light = gain * grad * (1 - p.spread) * p.per_energy;
    const V by_contrast = gain * grad * (1 - p.shift) * p.per_variance;
    const V of_s = by_contrast * p.spread, of_d = by_contrast * (p.spread - 2);
    const V for_s = by_light * p.shift * p.level - of_s * mean_s;
    const V for_d = by_light * (p.shift - 2) * p.gap - of_d * mean_d;
    return {{for_s + for_d, of_s, of_d, for_s - for_d}};
  }

  template <typename V>
  static FR_INLINE V gradient_x(const Maps<V, 4>& blurred, V s, V d) {
    return blurred.at[0] + s * blurred.at[1] + d * blurred.at[2];
  }

  template <typename V>
  static FR_INLINE V gradient_y(const Maps<V, 4>& blurred, V s, V d) {
    return blurred.at[3] + s * blurred.at[1] - d * blurred.at[2];
  }

 private:
  // SSIM = (1 - shift) * (1 - spread), and the reciprocals of their denominators.
  template <typename V>
  struct Parts {
    V shift, spread, per_energy, per_variance;
    V level, gap;  // the means of s and d, with nothing taken from them
  };

  template <typename V>
  FR_INLINE Parts<V> parts(const Maps<V, 4>& moments, Offsets<T> offsets) const {
    const V mean_s = moments.at[0], mean_d = moments.at[1];
    const V level = mean_s + (centre + (offsets.x + offsets.y)),
            gap = mean_d - (offsets.y - offsets.x);
    const V var_s = at_least(moments.at[2] - mean_s * mean_s, V{});
    const V var_d = at_least(moments.at[3] - mean_d * mean_d, V{});
    const V one = broadcast<V>(1.0f), energy = T(0.5) * (level * level + gap * gap) + c1;
    const V per_energy = luminance ? quotient(one, energy) : V{};
    const V per_variance = quotient(one, T(0.5) * (var_s + var_d) + c2);
    // Never fused, so that the value is the same with and without the gradient.
    return {Math<V>::product(gap * gap, per_energy),
            Math<V>::product(var_d, per_variance),
            per_energy,
            per_variance,
            level,
            gap};
  }
};

}  // namespace fr
