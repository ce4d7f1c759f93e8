// The census of a warp that walks down 32 columns, with the last rows in registers.
#pragma once

#include "common/census.h"
#include "cuda/launch.cuh"

namespace fr {

template <typename T>
struct CensusCell {
  T grey, change;  // of x, and of y - x
  T grad;          // of the pixel's distance; only the backward pass reads it
};

// The reciprocal roots bind, so each pair of pixels is met once, by the lane on its left. The other
// pixel's share waits there until its row is complete.
template <typename T, int kRadius, bool kBackward>
class CensusWindow {
 public:
  // The lanes from kRadius on that get right results.
  static constexpr int kWidth = kWarp - 2 * kRadius;
  // After a multiple of this many rows in an unrolled loop, no register has to move.
  static constexpr int kRows = kRadius + 1;

  // Takes the next row, and gives the result for the row kRadius above it: the distance, or the sum
  // of its slopes along the grey level of x. The first 2 kRadius results are incomplete.
  FR_DEVICE T push(const CensusCell<T>& cell) {
    FR_UNROLL for (int dx = 0; dx <= kRadius; ++dx) {
      FR_UNROLL for (int up = kRadius; up > 0; --up) pixels_[up][dx] = pixels_[up - 1][dx];
      pixels_[0][dx] = {dx ? beside(cell, dx) : cell, 0};
    }
    FR_UNROLL for (int dx = 0; dx <= kRadius; ++dx) {
      FR_UNROLL for (int up = 0; up <= kRadius; ++up) {
        if (dx || up) meet(pixels_[0][0], pixels_[up][dx]);
        if (dx && up) meet(pixels_[up][0], pixels_[0][dx]);
      }
    }
    T sum = pixels_[kRadius][0].share;
    FR_UNROLL for (int dx = 1; dx <= kRadius; ++dx) sum +=
        from_left(pixels_[kRadius][dx].share, dx);
    return sum;
  }

 private:
  struct Pixel {
    CensusCell<T> cell;
    T share;
  };

  static FR_DEVICE CensusCell<T> beside(const CensusCell<T>& cell, int dx) {
    return {from_right(cell.grey, dx), from_right(cell.change, dx),
            kBackward ? from_right(cell.grad, dx) : 0};
  }

  static FR_DEVICE void meet(Pixel& here, Pixel& there) {
    const CensusPair<T> both(here.cell.grey - there.cell.grey,
                             here.cell.change - there.cell.change);
    if constexpr (kBackward) {
      T by_x, by_y;
      const T grad = here.cell.grad + there.cell.grad;
      both.slopes(grad, by_x, by_y);
      if (grad != 0) here.share += by_x, there.share -= by_x;  // or a hidden NaN would spread
    } else {
      const T distance = both.distance();
      here.share += distance, there.share += distance;
    }
  }

  Pixel pixels_[kRows][kRadius + 1] = {};  // by rows upward, and by lanes to the right
};

}  // namespace fr
