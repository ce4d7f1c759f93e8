// Resizing along one axis under a filter as wide as the step, or its adjoint: each result is a
// weighted run of its input.
#pragma once

#include "common/tensor.h"

namespace fr {

// On an axis that is 2 * from * to long, the centres of the pixels of both sizes are integers.
template <typename T>
class ShrinkAxis {
 public:
  // The axis is 2 for rows and 3 for columns.
  ShrinkAxis(const FrShrink& args, int axis)
      : adjoint_(args.adjoint != 0),
        triangle_(args.triangle != 0),
        inputs_(args.source.size[axis]),
        results_(args.out.size[axis]),
        reach_(triangle_ ? 2 * at_least(inputs_, results_) : inputs_ + results_) {}

  // Result i reads the input from first(i) to before end(i).
  FR_INLINE int first(int i) const {
    return upto((2 * i + 1) * inputs_ - reach_, results_, inputs_);
  }
  FR_INLINE int end(int i) const {
    return upto((2 * i + 1) * inputs_ + reach_ - 1, results_, inputs_);
  }

  // Of input k in result i, for k in that run.
  FR_INLINE T weight(int i, int k) const { return share(i, k) / total(adjoint_ ? k : i); }

  // The same, before it is divided by the total of its resized pixel.
  FR_INLINE T share(int i, int k) const {
    const int64_t gap = (2 * i + 1) * inputs_ - (2 * k + 1) * results_;
    return triangle_ ? T(reach_ - at_least(gap, -gap)) : T(1);
  }

  FR_INLINE T total(int resized) const {
    const int64_t from = adjoint_ ? results_ : inputs_, to = adjoint_ ? inputs_ : results_;
    const int64_t centre = (2 * resized + 1) * from;
    const int64_t low = upto(centre - reach_, to, from), high = upto(centre + reach_ - 1, to, from);
    if (!triangle_) return T(high - low);
    // The shares rise evenly up to the centre, and fall evenly after it.
    const int64_t peak = upto(centre, to, from);
    return T((peak - low) * (reach_ - centre + to * (low + peak)) +
             (high - peak) * (reach_ + centre - to * (peak + high)));
  }

  FR_INLINE bool adjoint() const { return adjoint_; }

 private:
  // How many of `count` centres, which are the odd multiples of `half`, lie at `place` or before.
  static FR_INLINE int upto(int64_t place, int64_t half, int64_t count) {
    return int(at_most(at_least<int64_t>(place + half, 0) / (2 * half), count));
  }

  bool adjoint_, triangle_;
  int64_t inputs_, results_, reach_;
};

}  // namespace fr
