// Global memory at scattered points, where no neighbour shares the cost of an address or of a test
// of the dtype. The storage type is therefore fixed at compile time. For runs, see line.cuh.
#pragma once

#include <initializer_list>

#include "cuda/launch.cuh"

namespace fr {

// Computes in T, on tensors that are stored as S and whose samples 32-bit offsets can span.
// Without an S this is the general path, for any dtype and any span.
template <typename T, typename S = void>
struct Access {
  static constexpr bool kGeneral = std::is_void_v<S>;
  using Type = T;
  using Stored = S;
  using Index = std::conditional_t<kGeneral, int64_t, int>;
  // For the tensors beside those that are stored as T itself, such as sums.
  using Wide = Access<T, std::conditional_t<kGeneral, void, T>>;
};

// An element of a tensor, from which others are reached by their offsets.
template <typename A>
struct Element {
  using T = typename A::Type;
  using S = typename A::Stored;

  uint64_t address;

  FR_DEVICE Element operator+(int offset) const {
#ifdef __CUDA_ARCH__
    // ptxas keeps this as one instruction. Other forms are regrouped in 64 bits, and take up to
    // four.
    uint64_t sum;
    asm("{ .reg .u32 low, high; mov.b64 {low, high}, %1;\n"
        "mad.lo.cc.u32 low, %2, %3, low; madc.hi.s32 high, %2, %3, high; mov.b64 %0, {low, high}; }"
        : "=l"(sum)
        : "l"(address), "r"(offset), "n"(int(sizeof(S))));
    return {sum};
#else
    return {address + offset * sizeof(S)};
#endif
  }

  FR_DEVICE T get() const { return widen<T>(element_at<const S>(address)); }
  FR_DEVICE void put(T value) const { element_at<S>(address) = narrow<S>(value); }
  // Atomically, for a tensor that is stored as T.
  FR_DEVICE void add(T value) const { atomicAdd(&element_at<T>(address), value); }
};

template <typename T>
struct Element<Access<T>> {
  const FrTensor* tensor;
  int64_t index;

  FR_DEVICE Element operator+(int64_t offset) const { return {tensor, index + offset}; }
  FR_DEVICE T get() const { return read<T>(*tensor, index); }
  FR_DEVICE void put(T value) const { write(*tensor, index, value); }
  FR_DEVICE void add(T value) const { atomicAdd(data_of<T>(*tensor) + index, value); }
};

// A tensor as a kernel's parameter.
template <typename A>
struct TensorArg {
  using Index = typename A::Index;

  FrTensor tensor;
  Index row, column, channel;  // strides

  TensorArg(const FrTensor& t)
      : tensor(t),
        row(Index(t.stride[2])),
        column(Index(t.stride[3])),
        channel(Index(t.stride[1])) {}

  FR_DEVICE Element<A> sample(int64_t n) const {
    if constexpr (A::kGeneral) {
      return {&tensor, n * tensor.stride[0]};
    } else {
      return {
          reinterpret_cast<uint64_t>(data_of<typename A::Stored>(tensor) + n * tensor.stride[0])};
    }
  }

  FR_DEVICE Index offset(Index c, int y, int x) const { return c * channel + y * row + x * column; }
};

inline bool has_small_samples(const FrTensor& t) {
  int64_t span = 0;
  for (int dim = 1; dim < 4; ++dim) span += (t.size[dim] - 1) * t.stride[dim];
  return span <= INT32_MAX && t.size[1] <= INT32_MAX;
}

// Calls run with the Access that suits those of the tensors that are present. The first must be.
// Each of the `wide` ones is stored as T.
template <typename Run>
void with_access(std::initializer_list<FrTensor> tensors, std::initializer_list<FrTensor> wide,
                 Run run) {
  const int64_t dtype = tensors.begin()->dtype;
  bool alike = true, small = true;
  for (const auto& some : {tensors, wide}) {
    for (const FrTensor& t : some) {
      if (t.data && t.dtype == FR_FLOAT64) return run(Access<double>{});
      small &= !t.data || has_small_samples(t);
    }
  }
  for (const FrTensor& t : tensors) alike &= !t.data || t.dtype == dtype;
  if (!alike || !small) return run(Access<float>{});
  if (dtype == FR_FLOAT32) return run(Access<float, float>{});
  dtype == FR_FLOAT16 ? run(Access<float, Half>{}) : run(Access<float, BFloat16>{});
}

// Calls use(load()) `count` times, but loads several first, so that their latencies overlap.
template <int kAtOnce = 3, typename Index, typename Load, typename Use>
FR_DEVICE void sweep(Index count, Load load, Use use) {
  FR_NO_UNROLL for (; count >= kAtOnce; count -= kAtOnce) {
    decltype(load()) loaded[kAtOnce];
    FR_UNROLL for (int k = 0; k < kAtOnce; ++k) loaded[k] = load();
    FR_UNROLL for (int k = 0; k < kAtOnce; ++k) use(loaded[k]);
  }
  FR_NO_UNROLL for (; count > 0; --count) use(load());
}

}  // namespace fr
