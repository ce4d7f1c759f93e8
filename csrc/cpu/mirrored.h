// The 2x2 blocks of a bilinear or nearest warp whose padding is the frame's reflection.
#pragma once

#include "cpu/footprint.h"

namespace fr {

// within_period, without its slow division where no lane needs it.
template <typename I>
FR_INLINE I near_frame(I tap, int size) {
  return all(magnitude(tap) < 2 * (size - 1)) ? tap : within_period(tap, size);
}

// A block outside the frame is one inside it, perhaps flipped along either axis.
template <typename T>
struct Mirrored : Footprint<T> {
  using V = Vec<T>;

  bool moved;
  Int<V> flip_x, flip_y;  // set only if moved

  FR_INLINE void place(Position<V> px, Position<V> py, const Frame& frame, bool whole) {
    Footprint<T>::place(px, py, frame, whole);
    moved = this->kind == this->kEdge;
    if (!moved) return;
    flip_x = move_inside(px.tap, frame.width), flip_y = move_inside(py.tap, frame.height);
    Footprint<T>::place(px, py, frame, whole);
  }

  // It is its own adjoint.
  FR_INLINE Quad<V> flipped(Quad<V> q) const {
    if (!moved) return q;
    q = {flip_x ? q.top_right : q.top_left, flip_x ? q.top_left : q.top_right,
         flip_x ? q.bottom_right : q.bottom_left, flip_x ? q.bottom_left : q.bottom_right};
    return {flip_y ? q.bottom_left : q.top_left, flip_y ? q.bottom_right : q.top_right,
            flip_y ? q.top_left : q.bottom_left, flip_y ? q.top_right : q.bottom_right};
  }

 private:
  // Two taps on one pixel, too far to reflect or on a side of one, stay as under border padding.
  static FR_INLINE Int<V> move_inside(Int<V>& tap, int size) {
    const Int<V> near = near_frame(tap, size);
    const Int<V> first = padded(near, 0, size, true), second = padded(near, 1, size, true);
    tap = first == second ? tap : at_most(first, second);
    return second < first;
  }
};

template <typename S, typename T>
FR_INLINE Quad<Vec<T>> load_taps(const S* plane, const Mirrored<T>& at, const Frame& frame) {
  return at.flipped(load_quad(plane, at, frame));
}

template <typename T>
FR_INLINE void add_shares(T* plane, const Mirrored<T>& at, const Frame& frame, Vec<T> value,
                          bool nearest, int lanes) {
  add_quad(plane, at, frame, at.flipped(quad_of(value, at, nearest)), lanes);
}

}  // namespace fr
