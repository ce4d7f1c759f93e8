// Where one pixel's flow points in a frame, for the kernels that gather or scatter there.
#pragma once

#include "common/resample.h"
#include "cuda/access.cuh"

namespace fr {

// The four pixels around one position, in one channel after another. Those outside the frame are
// moved into it, and with kZeros they count as zeros.
template <typename A, bool kZeros>
class Footprint {
  using T = typename A::Type;

 public:
  // `plane` is the first element of the first channel.
  FR_DEVICE Footprint(const View<A>& frame, Element<A> plane, Position<T> x, Position<T> y) {
    const int width = width_of(frame.tensor), height = height_of(frame.tensor);
    const int left = inside(int(x.tap), width), right = inside(int(x.tap) + 1, width);
    const int top = inside(int(y.tap), height), bottom = inside(int(y.tap) + 1, height);
    taps_ = {plane + frame.offset(0, top, left), plane + frame.offset(0, top, right),
             plane + frame.offset(0, bottom, left), plane + frame.offset(0, bottom, right)};
    const bool has_left = is_within(int(x.tap), width),
               has_right = is_within(int(x.tap) + 1, width);
    const bool has_top = is_within(int(y.tap), height),
               has_bottom = is_within(int(y.tap) + 1, height);
    counts_ = {!kZeros || (has_top && has_left), !kZeros || (has_top && has_right),
               !kZeros || (has_bottom && has_left), !kZeros || (has_bottom && has_right)};
  }

  FR_DEVICE void move(typename A::Index offset) {
    taps_ = {taps_.top_left + offset, taps_.top_right + offset, taps_.bottom_left + offset,
             taps_.bottom_right + offset};
  }

  FR_DEVICE Quad<T> load() const {
    return {counts_.top_left ? taps_.top_left.get() : 0,
            counts_.top_right ? taps_.top_right.get() : 0,
            counts_.bottom_left ? taps_.bottom_left.get() : 0,
            counts_.bottom_right ? taps_.bottom_right.get() : 0};
  }

  FR_DEVICE void add(const Quad<T>& shares) const {
    if (counts_.top_left & (shares.top_left != 0)) taps_.top_left.add(shares.top_left);
    if (counts_.top_right & (shares.top_right != 0)) taps_.top_right.add(shares.top_right);
    if (counts_.bottom_left & (shares.bottom_left != 0)) taps_.bottom_left.add(shares.bottom_left);
    if (counts_.bottom_right & (shares.bottom_right != 0))
      taps_.bottom_right.add(shares.bottom_right);
  }

 private:
  static FR_DEVICE int inside(int i, int size) { return at_least(at_most(i, size - 1), 0); }

  Quad<Element<A>> taps_;
  Quad<bool> counts_;
};

}  // namespace fr
