// Reading and writing tensors whose dtype is known at run time.
#pragma once

#include "common/half.h"
#include "flowrecon.h"

namespace fr {

static_assert(sizeof(void*) == 8, "the ABI packs pointers in 8 bytes");

template <typename T>
constexpr int64_t kDtype = sizeof(T) == 8 ? FR_FLOAT64 : FR_FLOAT32;

// The type in which values stored as S are computed.
template <typename S>
using Working = std::conditional_t<std::is_same_v<S, double>, double, float>;

// A bool is stored as a byte, and any byte but 0 is true: Pillow's are 255.
template <typename T, typename S>
FR_INLINE T widen(S stored) {
  if constexpr (kIsHalf<S>) {
    return S::template decode<float>(stored.bits);
  } else if constexpr (std::is_same_v<S, uint8_t>) {
    return stored ? T(1) : T(0);
  } else {
    return static_cast<T>(stored);
  }
}

template <typename S, typename T>
FR_INLINE S narrow(T value) {
  if constexpr (kIsHalf<S>) {
    return {static_cast<uint16_t>(S::encode(static_cast<float>(value)))};
  } else {
    return static_cast<S>(value);
  }
}

FR_INLINE int64_t index_of(const FrTensor& t, int64_t n, int64_t c, int64_t y = 0, int64_t x = 0) {
  return n * t.stride[0] + c * t.stride[1] + y * t.stride[2] + x * t.stride[3];
}

template <typename S>
FR_INLINE S* data_of(const FrTensor& t) {
  return static_cast<S*>(t.data);
}

FR_INLINE int element_size(const FrTensor& t) {
  if (t.dtype == FR_FLOAT64 || t.dtype == FR_INT64) return 8;
  return t.dtype == FR_FLOAT32 ? 4 : t.dtype == FR_BOOL ? 1 : 2;
}

FR_INLINE int height_of(const FrTensor& t) { return static_cast<int>(t.size[2]); }
FR_INLINE int width_of(const FrTensor& t) { return static_cast<int>(t.size[3]); }

template <typename T>
FR_INLINE T read(const FrTensor& t, int64_t i) {
  if (t.dtype == FR_FLOAT32) return widen<T>(data_of<float>(t)[i]);
  if (t.dtype == FR_FLOAT64) return widen<T>(data_of<double>(t)[i]);
  if (t.dtype == FR_FLOAT16) return widen<T>(data_of<Half>(t)[i]);
  if (t.dtype == FR_BFLOAT16) return widen<T>(data_of<BFloat16>(t)[i]);
  return widen<T>(data_of<uint8_t>(t)[i]);
}

template <typename T>
FR_INLINE void write(const FrTensor& t, int64_t i, T value) {
  if (t.dtype == FR_FLOAT32) {
    data_of<float>(t)[i] = narrow<float>(value);
  } else if (t.dtype == FR_FLOAT64) {
    data_of<double>(t)[i] = narrow<double>(value);
  } else if (t.dtype == FR_FLOAT16) {
    data_of<Half>(t)[i] = narrow<Half>(value);
  } else {
    data_of<BFloat16>(t)[i] = narrow<BFloat16>(value);
  }
}

// Calls run with a value of the floating type in which the tensor is stored.
template <typename Run>
void with_storage_type(const FrTensor& t, Run run) {
  switch (t.dtype) {
    case FR_FLOAT32:
      return run(float{});
    case FR_FLOAT64:
      return run(double{});
    case FR_FLOAT16:
      return run(Half{});
    default:
      return run(BFloat16{});
  }
}

// Calls run with a double if either tensor holds them, and otherwise with a float.
template <typename Run>
void with_working_type(const FrTensor& a, const FrTensor& b, Run run) {
  a.dtype == FR_FLOAT64 || b.dtype == FR_FLOAT64 ? run(double{}) : run(float{});
}

// An op that is symmetric in x and y needs no code for the gradient of y alone.
template <typename Args>
void put_wanted_gradient_first(Args& args) {
  if (args.grad_x.data || !args.grad_y.data) return;
  const FrTensor x = args.x;
  args.x = args.y, args.y = x;
  args.grad_x = args.grad_y, args.grad_y = {};
}

}  // namespace fr
