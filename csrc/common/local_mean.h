// The window of a local mean, which is cut off at the frame's edge.
#pragma once

#include "common/tensor.h"

namespace fr {

// The window around one position, along a side of the frame.
struct CutWindow {
  int first, end;

  FR_INLINE CutWindow(int centre, int radius, int side)
      : first(at_least(centre - radius, 0)), end(at_most(centre + radius + 1, side)) {}

  // The weight of each of its pixels.
  template <typename T>
  FR_INLINE T share() const {
    return 1 / T(end - first);
  }
};

}  // namespace fr
