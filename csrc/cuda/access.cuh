// Global memory, with or without a test of the dtype before each load.
#pragma once

#include <initializer_list>

#include "cuda/launch.cuh"

namespace fr {

// Computes in T. With kPlain, every tensor that comes this way is stored as T too.
template <typename T, bool kPlain>
struct Access {
  using Type = T;

  static FR_DEVICE T at(const FrTensor& t, int64_t index) {
    if constexpr (kPlain) {
      return data_of<T>(t)[index];
    } else if constexpr (sizeof(T) == 4) {
      // Selects in place of read's branches, each of which would wait for its own load.
      const bool full = t.dtype == FR_FLOAT32;
      const int32_t bits =
          full ? bit_cast<int32_t>(data_of<float>(t)[index]) : int32_t{data_of<uint16_t>(t)[index]};
      const float half = t.dtype == FR_FLOAT16 ? Half::decode<float>(bits & 0xffff)
                                               : BFloat16::decode<float>(bits & 0xffff);
      return full ? bit_cast<float>(bits) : half;
    } else {
      return read<T>(t, index);
    }
  }

  static FR_DEVICE T get(const FrTensor& t, int64_t n, int64_t c, int y, int x) {
    return at(t, index_of(t, n, c, y, x));
  }

  static FR_DEVICE void put(const FrTensor& t, int64_t n, int64_t c, int y, int x, T value) {
    if constexpr (kPlain) {
      data_of<T>(t)[index_of(t, n, c, y, x)] = value;
    } else {
      write(t, index_of(t, n, c, y, x), value);
    }
  }
};

// Calls run with the Access that suits those of the tensors that are present.
template <typename Run>
void with_access(std::initializer_list<FrTensor> tensors, Run run) {
  bool plain = true;
  for (const FrTensor& t : tensors) {
    if (t.data && t.dtype == FR_FLOAT64) return run(Access<double, false>{});
    plain &= !t.data || t.dtype == FR_FLOAT32;
  }
  plain ? run(Access<float, true>{}) : run(Access<float, false>{});
}

// Calls use(c, load(c)) for each channel, but loads several first, so that their latencies overlap.
template <typename Load, typename Use>
FR_DEVICE void sweep_channels(int64_t first, int64_t end, int step, Load load, Use use) {
  constexpr int kAtOnce = 3;
#pragma unroll 1
  for (int64_t c = first; c < end; c += kAtOnce * step) {
    decltype(load(c)) loaded[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (c + k * step < end) loaded[k] = load(c + k * step);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (c + k * step < end) use(c + k * step, loaded[k]);
    }
  }
}

}  // namespace fr
