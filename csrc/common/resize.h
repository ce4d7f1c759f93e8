// Bilinear resizing along one axis, or its adjoint: each result is a weighted run of its input.
#pragma once

#include "common/tensor.h"

namespace fr {

template <typename T>
class ResizeAxis {
 public:
  // The axis is 2 for rows and 3 for columns.
  ResizeAxis(const FrResize& args, int axis)
      : adjoint_(args.adjoint != 0),
        from_(int((adjoint_ ? args.out : args.source).size[axis])),
        to_(int((adjoint_ ? args.source : args.out).size[axis])),
        ratio_(T(from_) / T(to_)) {}

  // Result i reads the input from first(i) to before end(i).
  FR_INLINE int first(int i) const { return adjoint_ ? reaching(i - 1) : tap(i); }
  FR_INLINE int end(int i) const { return adjoint_ ? reaching(i + 1) : at_most(tap(i) + 2, from_); }

  // Of input k in result i, for k in that run. An input of weight 0 must not spread its NaN.
  FR_INLINE T weight(int i, int k) const { return adjoint_ ? share(i, k) : share(k, i); }

  // A resized pixel lies this fraction of the way from one original pixel to the next.
  struct Blend {
    int low, high;
    T fraction;
  };

  FR_INLINE Blend blend(int resized) const {
    const int low = tap(resized), high = at_most(low + 1, from_ - 1);
    return {low, high, low == high ? 0 : position(resized) - T(low)};
  }

  // Of an original pixel in a resized one.
  FR_INLINE T share(int original, int resized) const {
    const Blend between = blend(resized);
    if (original == between.low) return 1 - between.fraction;
    return original == between.high ? between.fraction : 0;
  }

 private:
  // Rounded as torch's interpolate rounds it, so that the backends agree on large images too.
  FR_INLINE T position(int resized) const {
    return at_least<T>(::fma(ratio_, T(resized) + T(0.5), T(-0.5)), 0);
  }

  FR_INLINE int tap(int resized) const { return at_most(int(position(resized)), from_ - 1); }

  // The first resized pixel whose tap is at least `original`.
  FR_INLINE int reaching(int original) const {
    if (original <= 0 || original >= from_) return original <= 0 ? 0 : to_;
    int i = at_most(int((T(original) + T(0.5)) / ratio_), to_);
    while (i > 0 && tap(i - 1) >= original) --i;
    while (i < to_ && tap(i) < original) ++i;
    return i;
  }

  bool adjoint_;
  int from_, to_;
  T ratio_;
};

template <typename T>
FR_INLINE T resize_gain(const FrResize& args, int64_t channel) {
  return channel < 2 ? T(args.gain[channel]) : 1;
}

}  // namespace fr
