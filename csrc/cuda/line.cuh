// Global memory a run at a time: a thread takes several elements of one line through a tensor,
// mostly of a column, and its neighbours take the lines beside it.
//
// A run shares one test of the dtype, and each address takes two instructions however far it
// reaches. So one kernel serves every dtype, stride, alignment and size.
#pragma once

#include "cuda/launch.cuh"

namespace fr {

// Values in registers.
template <typename T, int N>
struct Run {
  T at[N];

  FR_DEVICE T& operator[](int k) { return at[k]; }
  FR_DEVICE const T& operator[](int k) const { return at[k]; }
};

// The run of make(0), make(1) and so on.
template <int N, typename Make>
FR_DEVICE auto run_of(Make make) {
  Run<decltype(make(0)), N> run;
  FR_UNROLL for (int k = 0; k < N; ++k) run[k] = make(k);
  return run;
}

// Consecutive indices, with the last for any outside. What is read for those must go unused.
template <int N>
FR_DEVICE Run<int, N> clamped_run(int first, int size) {
  return run_of<N>([&](int k) { return int(at_most(unsigned(first + k), unsigned(size - 1))); });
}

// start + index * step, for an index that is not negative.
FR_DEVICE uint64_t advance(uint64_t start, int index, int64_t step) {
#ifdef __CUDA_ARCH__
  // ptxas keeps this as two instructions. Other forms take four, or keep each product in registers.
  asm("{ .reg .u32 low, high; mov.b64 {low, high}, %1;\n"
      "mad.lo.cc.u32 low, %2, %3, low; madc.hi.u32 high, %2, %3, high;\n"
      "mad.lo.u32 high, %2, %4, high; mov.b64 %0, {low, high}; }"
      : "=l"(start)
      : "l"(start), "r"(index), "r"(uint32_t(step)), "r"(uint32_t(step >> 32)));
  return start;
#else
  return start + uint64_t(index) * uint64_t(step);
#endif
}

// One bit for each dtype. Tests of their numbers would be compiled into a table of jumps.
struct Dtype {
  unsigned bits;

  FR_DEVICE bool is(int64_t dtype) const { return bits & 1u << dtype; }
};

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// A run as it is stored. A thread waits for its loads only when it takes the values, so fetch all
// the runs that are needed before taking any.
template <typename T, int N, bool kMayBeBool>
struct Fetched {
  Run<BitsOf<T>, N> bits;
  Dtype dtype;

  FR_DEVICE Run<T, N> values() const {
    if (dtype.is(kDtype<T>)) return run_of<N>([&](int k) { return bit_cast<T>(bits[k]); });
    if (kMayBeBool && dtype.is(FR_BOOL)) return widened<uint8_t, uint8_t>();
    if (sizeof(T) == 8 && dtype.is(FR_FLOAT32)) return widened<float, uint32_t>();
    return dtype.is(FR_FLOAT16) ? widened<Half, uint16_t>() : widened<BFloat16, uint16_t>();
  }

 private:
  template <typename S, typename Word>
  FR_DEVICE Run<T, N> widened() const {
    return run_of<N>([&](int k) { return widen<T>(bit_cast<S>(Word(bits[k]))); });
  }
};

// Elements that lie a fixed step apart. T is the type of the computation; float reads no float64.
template <typename T, bool kMayBeBool = false>
struct Line {
  using Bits = BitsOf<T>;

  uint64_t start;
  int64_t step;
  Dtype dtype;

  template <int N>
  FR_DEVICE auto fetch(const Run<int, N>& indices) const {
    return fetch_each<N>([&](int k, auto word) {
      return element_at<const decltype(word)>(advance(start, indices[k], step));
    });
  }

  // The first N elements, with 0 for each k that is not wanted(k). Those may lie anywhere.
  template <int N, typename Wanted>
  FR_DEVICE auto fetch_where(Wanted wanted) const {
    uint64_t address = start - step;
    return fetch_each<N>([&](int k, auto word) {
      address += step;
      return wanted(k) ? Bits{element_at<const decltype(word)>(address)} : 0;
    });
  }

  template <int N>
  FR_DEVICE auto fetch() const {
    return fetch_where<N>([](int) { return true; });
  }

  template <int N, typename Wanted>
  FR_DEVICE void store_where(const Run<T, N>& values, Wanted wanted) const {
    const auto store = [&](auto stored) {
      using S = decltype(stored);
      uint64_t address = start;
      FR_UNROLL for (int k = 0; k < N; ++k, address += step) {
        const S value = narrow<S>(values[k]);
        if (wanted(k)) element_at<S>(address) = value;
      }
    };
    if (dtype.is(kDtype<T>)) return store(T{});
    if (sizeof(T) == 8 && dtype.is(FR_FLOAT32)) return store(float{});
    dtype.is(FR_FLOAT16) ? store(Half{}) : store(BFloat16{});
  }

  template <int N>
  FR_DEVICE void store(const Run<T, N>& values, int count = N) const {
    if (count >= N) return store_where(values, [](int) { return true; });
    store_where(values, [&](int k) { return k < count; });
  }

 private:
  template <int N, typename Load>
  FR_DEVICE auto fetch_each(Load load) const {
    using Result = Fetched<T, N, kMayBeBool>;
    const auto as = [&](auto word) {
      return Result{run_of<N>([&](int k) { return Bits{load(k, word)}; }), dtype};
    };
    if (dtype.is(kDtype<T>)) return as(Bits{});
    if (kMayBeBool && dtype.is(FR_BOOL)) return as(uint8_t{});
    if (sizeof(T) == 8 && dtype.is(FR_FLOAT32)) return as(uint32_t{});
    return as(uint16_t{});
  }
};

// A tensor as a kernel's parameter, with its strides in bytes.
template <typename T, bool kMayBeBool = false>
struct Strided {
  uint64_t data;
  int64_t step[4];
  Dtype dtype;

  Strided(const FrTensor& t) : data(reinterpret_cast<uint64_t>(t.data)), dtype{1u << t.dtype} {
    const int size = element_size(t);
    for (int dim = 0; dim < 4; ++dim) step[dim] = t.stride[dim] * size;
  }

  FR_INLINE explicit operator bool() const { return data != 0; }

  // From an element on, along a dimension. Of the coordinates, only y may be negative.
  FR_DEVICE Line<T, kMayBeBool> line(int dim, int64_t n, int64_t c, int y, int x) const {
    const uint64_t pixel = data + n * step[0] + y * step[2] + uint64_t{unsigned(x)} * step[3];
    return {pixel + c * step[1], step[dim], dtype};
  }

  FR_DEVICE auto column(int64_t n, int64_t c, int x, int y = 0) const {
    return line(2, n, c, y, x);
  }
  FR_DEVICE auto channels(int64_t n, int y, int x, int64_t c = 0) const {
    return line(1, n, c, y, x);
  }
};

}  // namespace fr
