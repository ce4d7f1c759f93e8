// Turning vectors round: their sums as one vector, and their transpose.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace fr {

template <int kFirst, typename V, size_t... kLane>
FR_INLINE V every_second(V a, V b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
#else
  return __builtin_shuffle(a, b, Int<V>{(2 * kLane + kFirst)...});
#endif
}

// Every second lane of a and then of b, from lane kFirst on.
template <int kFirst, typename V>
FR_INLINE V every_second(V a, V b) {
  return every_second<kFirst>(a, b, std::make_index_sequence<kLanes<Scalar<V>>>{});
}

// Stores the sum of each vector's lanes. Less than a vector of sums is filled up with repeats.
template <int kCount, int kParts, typename T>
FR_INLINE void store_sums(T* to, const Vec<T>* vectors) {
  if constexpr (kParts == 1) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) store(to + i * kLanes<T>, vectors[i]);
  } else {
    constexpr int kHalf = (kCount + 1) / 2;
    Vec<T> folded[kHalf];
#pragma GCC unroll 16
    for (int i = 0; i < kHalf; ++i) {
      const Vec<T> a = vectors[2 * i], b = vectors[2 * i + (kCount > 1)];
      folded[i] = every_second<0>(a, b) + every_second<1>(a, b);
    }
    store_sums<kHalf, kParts / 2>(to, folded);
  }
}

template <typename T>
FR_INLINE void transpose(Vec<T> (&square)[kLanes<T>]) {
  constexpr int kHalf = kLanes<T> / 2;
#pragma GCC unroll 4
  for (int parts = kLanes<T>; parts > 1; parts /= 2) {
    Vec<T> turned[kLanes<T>];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      turned[i] = every_second<0>(square[2 * i], square[2 * i + 1]);
      turned[kHalf + i] = every_second<1>(square[2 * i], square[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) square[i] = turned[i];
  }
}

}  // namespace fr
