// SSIM from the moments of s = x + y and d = x - y, in a form that cannot exceed 1.
//
// The backward pass needs the adjoint of the blur B. For a symmetric window that is B itself under
// zero padding, and inverse(E) B E under reflection, where E doubles the first and the last pixel.
#pragma once

#include "common/tensor.h"

namespace fr {

// Up to four maps that are blurred together.
template <typename V>
struct Maps {
  V at[4];
};

// What was taken from the pixels of x and of y before their moments were found. Float32 loses a
// variance beside the square of a large offset, and only the luminance depends on that offset.
template <typename T>
struct Offsets {
  T x = 0, y = 0;

  FR_INLINE explicit operator bool() const { return x != 0 || y != 0; }
};

// Reflects about the first and last pixel, as often as it takes.
FR_INLINE int mirror(int i, int size) {
  if (i >= 0 && i < size) return i;
  const int period = at_least(2 * size - 2, 1), phase = (i < 0 ? -i : i) % period;
  return at_most(phase, period - phase);
}

template <typename T>
struct Ssim {
  int radius;
  int inset;  // of the map in the image
  bool reflect, luminance;
  T centre;  // subtracted from s, to keep the digits of its variance; float64 has them to spare
  T far;     // the largest |s - centre| + |d| that float32 takes without more care
  T c1, c2;
  T bias, gain;                   // the map is bias + gain * SSIM
  T taps[FR_MAX_WINDOW / 2 + 1];  // from the centre outward

  explicit Ssim(const FrSsim& args)
      : radius(static_cast<int>(args.window / 2)),
        inset(args.padding == FR_VALID ? radius : 0),
        reflect(args.padding == FR_REFLECT),
        luminance(args.luminance != 0),
        centre(static_cast<T>(sizeof(T) == 4 ? args.data_range : 0)),
        far(static_cast<T>(4 * args.data_range)),
        c1(static_cast<T>(1e-4 * args.data_range * args.data_range)),
        c2(static_cast<T>(9e-4 * args.data_range * args.data_range)),
        bias(args.as_loss ? T(0.5) : T(0)),
        gain(args.as_loss ? T(-0.5) : T(1)),
        taps{} {
    for (int k = 0; k <= radius; ++k) taps[k] = static_cast<T>(args.taps[radius + k]);
  }

  // The pixel that stands at i in the padded image, or -1 for a zero.
  FR_INLINE int source(int i, int size) const {
    return reflect ? mirror(i, size) : (i >= 0 && i < size ? i : -1);
  }

  // Whether E, above, doubles pixel i.
  FR_INLINE bool is_edge(int i, int size) const { return reflect && (i == 0 || i == size - 1); }

  // Twice the distance from the middle of the range, of whichever of x and y lies further from it.
  template <typename V>
  static FR_INLINE V remoteness(V centred_s, V d) {
    return Math<V>::abs(centred_s) + Math<V>::abs(d);
  }

  // moments holds the windowed means of s - centre, d and their squares.
  template <typename V>
  FR_INLINE V value(const Maps<V>& moments, Offsets<T> offsets = {}) const {
    const Parts<V> p = parts(moments, offsets);
    return bias + gain * ((1 - p.shift) * (1 - p.spread));
  }

  // The maps whose blurs give the gradients: for x, for the factors of s and of d, and for y.
  template <typename V>
  FR_INLINE Maps<V> coefficients(const Maps<V>& moments, V grad, Offsets<T> offsets = {}) const {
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
  static FR_INLINE V gradient_x(const Maps<V>& blurred, V s, V d) {
    return blurred.at[0] + s * blurred.at[1] + d * blurred.at[2];
  }

  template <typename V>
  static FR_INLINE V gradient_y(const Maps<V>& blurred, V s, V d) {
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
  FR_INLINE Parts<V> parts(const Maps<V>& moments, Offsets<T> offsets) const {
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
