// The 4x4 blocks of a bicubic warp, under any padding.
#pragma once

#include "common/bicubic.h"
#include "cpu/mirrored.h"

namespace fr {

// At an edge the block is moved into the frame, and each tap picks its column and its row of it.
template <typename T>
struct Patch : Footprint<T, 4> {
  using V = Vec<T>;
  using I = Int<V>;

  Four<I> columns, rows;  // set only at an edge; -1 for a tap that counts as 0

  FR_INLINE void place(Position<V> px, Position<V> py, const Frame& frame, bool whole) {
    Footprint<T, 4>::place(px, py, frame, whole);
    if (this->kind != this->kEdge) return;
    const I left = pick(px.tap, frame.width, frame, columns);
    this->set_blocks(pick(py.tap, frame.height, frame, rows) * frame.down + left * frame.right);
  }

 private:
  // Returns where the block starts along this axis.
  static FR_INLINE I pick(I tap, int size, const Frame& frame, Four<I>& picks) {
    if (frame.reflects) tap = near_frame(tap, size);
    I start = I{} + at_least(size - 4, 0);
    for (int k = 0; k < 4; ++k) {
      picks[k] = padded(tap, k - 1, size, frame.reflects);
      start = at_most(start, picks[k]);
    }
    for (int k = 0; k < 4; ++k) {
      const I place = picks[k] - start;
      picks[k] = frame.zeros ? (picks[k] == tap + (k - 1) ? place : I{} - 1) : place;
    }
    return start;
  }
};

// Picks within each row, and swaps rows and columns. With kAdjoint, adds where that would read.
template <bool kAdjoint, typename V>
FR_INLINE Square<V> pick_and_turn(const Square<V>& q, const Four<Int<V>>& picks) {
  Square<V> turned{};
  for (int tap = 0; tap < 4; ++tap) {
    for (int k = 0; k < 4; ++k) {
      const auto picked = picks[tap] == k;
      for (int row = 0; row < 4; ++row) {
        V& to = turned[kAdjoint ? k : tap][row];
        to = !picked ? to : kAdjoint ? to + q[row][tap] : q[row][k];
      }
    }
  }
  return turned;
}

// Any blocks, in a frame of any size and strides. Its last row and column fill what it lacks.
template <typename S, typename V>
__attribute__((noinline)) void load_any_blocks(const S* plane, const int32_t* at, Frame frame,
                                               Square<V>& q) {
#pragma GCC unroll 1
  for (int tap = 0; tap < 16; ++tap) {
    const S* from = plane + at_most(tap / 4, frame.height - 1) * frame.down +
                    at_most(tap % 4, frame.width - 1) * frame.right;
    if constexpr (kIsHalf<S>) {
      const auto bits = by_lane<Ints>([&](int i) FR_LAMBDA { return from[at[i]].bits; });
      q[tap / 4][tap % 4] = S::template decode<V>(bits);
    } else {
      q[tap / 4][tap % 4] = by_lane<V>([&](int i) FR_LAMBDA { return from[at[i]]; });
    }
  }
}

FR_INLINE bool has_plain_blocks(const Frame& frame) {
  return frame.right == 1 && frame.width >= 4 && frame.height >= 4;
}

template <typename S, typename T, typename V = Vec<T>>
FR_INLINE Square<V> load_taps(const S* plane, const Patch<T>& at, const Frame& frame) {
  Square<V> q;
  if (at.kind == at.kAdjacent) {
    for (int row = 0; row < 4; ++row) {
      const S* from = plane + at.block[0] + row * frame.down;
      for (int k = 0; k < 4; ++k) q[row][k] = load_widened(from + k);
    }
    return q;
  }
  if (has_plain_blocks(frame)) {
    for (int row = 0; row < 4; ++row) {
      const S* from = plane + row * frame.down;
      if constexpr (std::is_same_v<S, float>) {
        load_fours(from, at.block, q[row].at);
      } else {
        load_block_row(from, at.block, 1, q[row][0], q[row][1]);
        load_block_row(from + 2, at.block, 1, q[row][2], q[row][3]);
      }
    }
  } else {
    Square<V> any;  // so that q itself can stay in registers
    load_any_blocks(plane, at.block, frame, any);
    q = any;
  }
  if (at.kind == at.kScattered) return q;
  return pick_and_turn<false>(pick_and_turn<false>(q, at.columns), at.rows);
}

template <typename T, typename V = Vec<T>>
FR_INLINE void add_shares(T* plane, const Patch<T>& at, const Frame& frame, Vec<T> value, bool,
                          int lanes) {
  if (at.kind == at.kAdjacent) {
    const Square<V> q = share_out_cubic(value, at.x.fraction, at.y.fraction);
    // A load that straddles a recent store must wait for it, so the rows take turns.
    for (int k = 0; k < 4; ++k) {
      for (int row = 0; row < 4; ++row) {
        accumulate(plane + at.block[0] + row * frame.down + k, q[row][k]);
      }
    }
    return;
  }
  Square<V> q = share_out_cubic(value, at.x.fraction, at.y.fraction);
  if (at.kind == at.kEdge) {
    const auto unused = is_lost(at.x, at.y) | (lane_indices<V>() >= lanes);
    Four<Int<V>> columns;
    for (int k = 0; k < 4; ++k) columns[k] = at.columns[k] | unused;
    q = pick_and_turn<true>(pick_and_turn<true>(q, columns), at.rows);
  }
  if (has_plain_blocks(frame)) {
    for (int row = 0; row < 4; ++row) add_fours(plane + row * frame.down, at.block, q[row].at);
    return;
  }
  const Square<V> shares = q;  // a copy, as in load_taps
  for (int row = 0; row < at_most(4, frame.height); ++row) {
    for (int k = 0; k < at_most(4, frame.width); ++k) {
      T* to = plane + row * frame.down + k * frame.right;
      for (int i = 0; i < kLanes<T>; ++i) to[at.block[i]] += shares[row][k][i];
    }
  }
}

}  // namespace fr
