// The pixels around one position under any padding, which is chosen at run time.
#pragma once

#include "common/bicubic.h"
#include "cuda/access.cuh"

namespace fr {

// Footprint's interface, for kSide by kSide pixels: 2 for a bilinear warp and 4 for a bicubic one.
template <typename A, int kSide>
class Patch {
  using T = typename A::Type;
  using Index = typename A::Index;

 public:
  using Taps = std::conditional_t<kSide == 2, Quad<T>, Square<T>>;

  // `plane` is the first element of the first channel.
  FR_DEVICE Patch(const TensorArg<A>& frame, Element<A> plane, Position<T> x, Position<T> y,
                  int padding)
      : plane_(plane),
        columns_(int(x.tap), width_of(frame.tensor), frame.column, padding),
        rows_(int(y.tap), height_of(frame.tensor), frame.row, padding) {}

  FR_DEVICE void move(Index offset) { plane_ = plane_ + offset; }

  FR_DEVICE Taps load() const {
    if constexpr (kSide == 2) {
      return {get(0, 0), get(0, 1), get(1, 0), get(1, 1)};
    } else {
      Taps q;
      FR_UNROLL for (int k = 0; k < 16; ++k) q[k / 4][k % 4] = get(k / 4, k % 4);
      return q;
    }
  }

  FR_DEVICE void add(const Quad<T>& q) const {
    add_to(0, 0, q.top_left), add_to(0, 1, q.top_right);
    add_to(1, 0, q.bottom_left), add_to(1, 1, q.bottom_right);
  }

  FR_DEVICE void add(const Square<T>& q) const {
    FR_UNROLL for (int k = 0; k < 16; ++k) add_to(k / 4, k % 4, q[k / 4][k % 4]);
  }

 private:
  struct Axis {
    Index offsets[kSide];
    bool counts[kSide];

    FR_DEVICE Axis(int tap, int size, Index stride, int padding) {
      constexpr int kFirst = 1 - kSide / 2;
      const bool inside = tap + kFirst >= 0 && tap + kFirst + kSide <= size;
      if (padding == FR_PAD_REFLECTION && !inside) {
        tap = within_period(tap, size);
        FR_UNROLL for (int k = 0; k < kSide; ++k) offsets[k] = padded(tap, kFirst + k, size, true);
      } else {
        FR_UNROLL for (int k = 0; k < kSide; ++k) offsets[k] = padded(tap, kFirst + k, size, false);
      }
      FR_UNROLL for (int k = 0; k < kSide; ++k) {
        offsets[k] *= stride;
        counts[k] = (padding != FR_PAD_ZEROS) | is_within(tap + kFirst + k, size);
      }
    }
  };

  FR_DEVICE Element<A> tap(int row, int column) const {
    Index down = rows_.offsets[row];
#ifdef __CUDA_ARCH__
    // Or each tap's offset would be kept in 64 bits for every size of element, and spill.
    if constexpr (A::kGeneral) asm volatile("" : "+l"(down));
#endif
    return plane_ + down + columns_.offsets[column];
  }

  FR_DEVICE T get(int row, int column) const {
    const Element<A> from = tap(row, column);
    return rows_.counts[row] & columns_.counts[column] ? from.get() : 0;
  }

  FR_DEVICE void add_to(int row, int column, T share) const {
    const Element<A> to = tap(row, column);
    if (rows_.counts[row] & columns_.counts[column] & (share != 0)) to.add(share);
  }

  Element<A> plane_;
  Axis columns_, rows_;
};

}  // namespace fr
