// What SSIM and NCC share. Each is a function of the moments of two images under a window.
//
// The kernels in cpu/window.h and cuda/window.cuh take such a measure as a template argument. It
// derives from Window, and defines:
//
//   kMoments, kBox   whether there are 4 or 5 moments, and whether they are plain sums
//   signals          the two maps, made from x and y, of which the moments are taken
//   padding_signals  the same for a padding of zeros
//   remoteness       twice the distance from the middle of the range, of the further of x and y
//   are_finite       whether x and y are finite, given their signals
//   value            the map, from the blurs of both signals, of their squares and of their product
//   coefficients     the maps whose blurs give the gradients; that of x needs only the first three
//   gradient_x, gradient_y
//
// The backward pass needs the adjoint of the blur B. For a symmetric window that is B itself under
// zero padding, and inverse(E) B E under reflection, where E doubles the first and the last pixel.
#pragma once

#include "common/tensor.h"

namespace fr {

// Maps that are blurred together.
template <typename V, int kCount>
struct Maps {
  V at[kCount];
};

// What was taken from the pixels of x and of y before their moments were found. Float32 loses a
// variance beside the square of a large offset.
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
struct Window {
  int radius;
  int inset;  // of the map in the image
  bool reflect;
  T centre;  // twice the middle of the range; or 0 in float64, which has digits to spare
  T far;     // the largest remoteness that float32 takes without more care

  // `reach` is `far` in ranges.
  Window(int64_t window, int64_t padding, double data_range, double reach)
      : radius(static_cast<int>(window / 2)),
        inset(padding == FR_VALID ? radius : 0),
        reflect(padding == FR_REFLECT),
        centre(static_cast<T>(sizeof(T) == 4 ? data_range : 0)),
        far(static_cast<T>(reach * data_range)) {}

  // The pixel that stands at i in the padded image, or -1 for a zero.
  FR_INLINE int source(int i, int size) const {
    return reflect ? mirror(i, size) : (i >= 0 && i < size ? i : -1);
  }

  // Whether E, above, doubles pixel i.
  FR_INLINE bool is_edge(int i, int size) const { return reflect && (i == 0 || i == size - 1); }
};

}  // namespace fr
