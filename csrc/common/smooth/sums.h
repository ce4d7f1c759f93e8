// The channels that normal_equations gives each cell, and what follows from their totals.
#pragma once

#include "common/stages.h"

namespace fr::smooth {

constexpr int kCell = 4;
// The first five are the equations, and the first six are weighted.
enum { kXX, kXY, kYY, kX, kY, kSlope, kSquares, kCount, kSums };

// The sum of each channel over a frame.
struct Totals {
  Planes planes;

  FR_INLINE float operator()(int n, int c) const { return *planes.plane(n, c); }

  FR_INLINE float mean_square(int n) const {
    return (*this)(n, kSquares) / at_least((*this)(n, kCount), 1.f);
  }

  // The factor that gives a cell of average texture a weight of 1.
  FR_INLINE float scale(int n) const {
    return (2.f / (kCell * kCell)) * (*this)(n, kCount) /
           ((*this)(n, kXX) + (*this)(n, kYY) + 1e-10f);
  }
};

// The factor that brings a matrix of this trace to this slope, or as near as is safe.
template <typename V>
FR_INLINE V calibration(V slope, V trace) {
  return at_least(slope / (trace + 1e-20f), V{} + 0.5f);
}

}  // namespace fr::smooth
