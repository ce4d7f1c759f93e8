// The displacements of a cost volume.
#pragma once

#include "common/tensor.h"

namespace fr {

// One axis of the patch. An even patch reaches one step further to the positive side.
struct PatchAxis {
  int count, step;

  PatchAxis(const FrCorrelation& args, int axis)
      : count(static_cast<int>(args.patch[axis])), step(static_cast<int>(args.dilation[axis])) {}

  FR_INLINE int shift(int i) const { return (i - (count - 1) / 2) * step; }
  FR_INLINE int reach() const { return count / 2 * step; }
};

template <typename T>
T correlation_scale(const FrCorrelation& args) {
  return args.mean ? 1 / static_cast<T>(args.pair.x.size[1]) : 1;
}

}  // namespace fr
