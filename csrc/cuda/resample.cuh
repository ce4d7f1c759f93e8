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
  using Index = typename A::Index;

 public:
  // `plane` is the first element of the first channel.
  FR_DEVICE Footprint(const TensorArg<A>& frame, Element<A> plane, Position<T> x, Position<T> y)
      : plane_(plane) {
    const int width = width_of(frame.tensor), height = height_of(frame.tensor);
    const int left = inside(int(x.tap), width), right = inside(int(x.tap) + 1, width);
    const int top = inside(int(y.tap), height), bottom = inside(int(y.tap) + 1, height);
    taps_ = {frame.offset(0, top, left), frame.offset(0, top, right), frame.offset(0, bottom, left),
             frame.offset(0, bottom, right)};
    const bool has_left = is_within(int(x.tap), width),
               has_right = is_within(int(x.tap) + 1, width);
    const bool has_top = is_within(int(y.tap), height),
               has_bottom = is_within(int(y.tap) + 1, height);
    counts_ = {!kZeros || (has_top && has_left), !kZeros || (has_top && has_right),
               !kZeros || (has_bottom && has_left), !kZeros || (has_bottom && has_right)};
  }

  FR_DEVICE void move(Index offset) { plane_ = plane_ + offset; }

  FR_DEVICE Quad<T> load() const {
    const auto get = [&](Index tap, bool counts) { return counts ? (plane_ + tap).get() : 0; };
    return {get(taps_.top_left, counts_.top_left), get(taps_.top_right, counts_.top_right),
            get(taps_.bottom_left, counts_.bottom_left),
            get(taps_.bottom_right, counts_.bottom_right)};
  }

  FR_DEVICE void add(const Quad<T>& shares) const {
    const auto add_to = [&](Index tap, bool counts, T share) {
      const Element<A> to = plane_ + tap;
      if (counts & (share != 0)) to.add(share);
    };
    add_to(taps_.top_left, counts_.top_left, shares.top_left);
    add_to(taps_.top_right, counts_.top_right, shares.top_right);
    add_to(taps_.bottom_left, counts_.bottom_left, shares.bottom_left);
    add_to(taps_.bottom_right, counts_.bottom_right, shares.bottom_right);
  }

 private:
  static FR_DEVICE int inside(int i, int size) { return at_least(at_most(i, size - 1), 0); }

  Element<A> plane_;
  Quad<Index> taps_;  // offsets, which take half the registers of addresses
  Quad<bool> counts_;
};

}  // namespace fr
