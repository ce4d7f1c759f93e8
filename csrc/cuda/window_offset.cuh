// The offsets of a tile whose pixels lie so far outside the data's range that float32 would lose
// their variances. Each warp finds the same ones, so no barrier is needed.
#pragma once

#include "common/window.h"
#include "cuda/loss.cuh"

namespace fr {

// The rows and columns of the map from `top` and `left` on, and before `bottom` and `right`.
struct Region {
  int top, left, bottom, right;
};

// Of the values of the lanes that `have` one, of which there must be some.
template <typename T>
FR_DEVICE T warp_median(T value, bool have) {
  const unsigned lanes = __ballot_sync(0xffffffff, have);
  int rank = 0;
  FR_NO_UNROLL for (int lane = 0; lane < kWarp; ++lane) {
    const T other = __shfl_sync(0xffffffff, value, lane);
    rank += (lanes >> lane & 1) && (other < value || (other == value && lane < thread_x()));
  }
  const unsigned middle = __ballot_sync(0xffffffff, have && rank == __popc(lanes) / 2);
  return __shfl_sync(0xffffffff, value, __ffs(middle) - 1);
}

// What moves the median of some finite, unmasked pixels to the middle of the range; or 0 if it is
// near enough. A median, because a warp's padding may leave zeros in the tile.
template <typename T, typename Measure>
FR_DEVICE Offsets<T> find_offsets(const Loss<T>& loss, const Measure& maths, int64_t n, int64_t c,
                                  Region region) {
  const auto first = [](auto line) { return line.template fetch<1>().values()[0]; };
  // A lane searches columns of its own, and starts on the region's diagonal.
  const int rows = region.bottom - region.top,
            columns = ceil_div(region.right - region.left, kWarp);
  const int left = region.left + thread_x() * columns,
            right = at_most(left + columns, region.right);
  T a = 0, b = 0;
  bool found = false;
  FR_NO_UNROLL for (int x = left; x < right && !found; ++x) {
    FR_NO_UNROLL for (int i = 0; i < rows && !found; ++i) {
      const int row = i + thread_x() * rows / kWarp,
                y = region.top + (row < rows ? row : row - rows);
      if (loss.mask && first(loss.mask.column(n, 0, x, y)) == 0) continue;
      a = first(loss.x.column(n, c, x + maths.inset, y + maths.inset));
      b = first(loss.y.column(n, c, x + maths.inset, y + maths.inset));
      found = is_finite(a + b);
    }
  }
  if (!__ballot_sync(0xffffffff, found)) return {};
  a = warp_median(a, found), b = warp_median(b, found);
  const auto signals = maths.signals(a, b);
  if (maths.remoteness(signals.at[0], signals.at[1]) <= maths.far) return {};
  return {a - maths.centre / 2, b - maths.centre / 2};
}

}  // namespace fr
