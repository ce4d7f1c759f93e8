// Turning vectors round: their sums as one vector, and their transpose.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace fr {

// Lane i comes from a if it lacks kBit, and otherwise from b. It is their lane i with that bit
// changed as kFromA or kFromB says.
template <size_t kBit, size_t kFromA, size_t kFromB, typename V, size_t... kLane>
FR_INLINE V weave(V a, V b, std::index_sequence<kLane...>) {
#define FR_LANES (kLane & kBit ? sizeof...(kLane) + (kLane ^ kFromB) : kLane ^ kFromA)...
#ifdef __clang__
  return __builtin_shufflevector(a, b, FR_LANES);
#else
  return __builtin_shuffle(a, b, Int<V>{FR_LANES});
#endif
#undef FR_LANES
}

template <typename T>
using LaneSequence = std::make_index_sequence<kLanes<T>>;

// Stores the sum of each vector's lanes. Less than a vector of sums is filled up with repeats.
template <int kCount, int kBit = 1, typename T>
FR_INLINE void store_sums(T* to, const Vec<T>* vectors) {
  if constexpr (kBit == kLanes<T>) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) store(to + i * kLanes<T>, vectors[i]);
  } else {
    constexpr int kHalf = (kCount + 1) / 2;
    constexpr LaneSequence<T> kAll{};
    Vec<T> folded[kHalf];
#pragma GCC unroll 16
    for (int i = 0; i < kHalf; ++i) {
      const Vec<T> a = vectors[2 * i], b = vectors[2 * i + (kCount > 1)];
      folded[i] = weave<kBit, 0, 0>(a, b, kAll) + weave<kBit, kBit, kBit>(a, b, kAll);
    }
    store_sums<kHalf, 2 * kBit>(to, folded);
  }
}

template <typename T, int kBit = 1>
FR_INLINE void transpose(Vec<T> (&square)[kLanes<T>]) {
  if constexpr (kBit < kLanes<T>) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i & kBit) continue;
      const Vec<T> a = square[i], b = square[i | kBit];
      square[i] = weave<kBit, 0, kBit>(a, b, LaneSequence<T>{});
      square[i | kBit] = weave<kBit, kBit, 0>(a, b, LaneSequence<T>{});
    }
    transpose<T, 2 * kBit>(square);
  }
}

}  // namespace fr
