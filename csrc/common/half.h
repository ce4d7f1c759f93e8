// The two 16-bit floats, for scalars and vectors. The bits lie in the low half of an Int.
#pragma once

#include "common/math.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace fr {

struct Half {
  uint16_t bits;

  template <typename V>
  static FR_INLINE V decode(Int<V> h) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(static_cast<unsigned short>(h)));
#else
    using I = Int<V>;
    const I magnitude = h & 0x7fff, rebiased = (magnitude << 13) + (112 << 23);
    // A subnormal gets an implicit 1, which is then subtracted.
    const V subnormal = bit_cast<V>(rebiased + (1 << 23)) - 0x1p-14f;
    const V normal = bit_cast<V>(magnitude >= 0x7c00 ? rebiased + (112 << 23) : rebiased);
    const V value = magnitude < 0x400 ? subnormal : normal;
    return h > 0x7fff ? -value : value;
#endif
  }

  template <typename V>
  static FR_INLINE Int<V> encode(V x) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(x));
#else
    using I = Int<V>;
    const I all = bit_cast<I>(x), magnitude = all & 0x7fffffff;
    const I bounded = at_most(magnitude, I{} + (143 << 23));  // 65536 encodes as infinity
    // Adding 0.5 makes the processor round to a multiple of the smallest subnormal.
    const I subnormal = bit_cast<I>(bit_cast<V>(bounded) + 0.5f) - (126 << 23);
    const I normal = (bounded - (112 << 23) + 0xfff + ((bounded >> 13) & 1)) >> 13;
    const I finite = bounded < (113 << 23) ? subnormal : normal;
    return (magnitude > 0x7f800000 ? I{} + 0x7e00 : finite) | ((all >> 16) & 0x8000);
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  template <typename V>
  static FR_INLINE V decode(Int<V> h) {
    return bit_cast<V>(h << 16);
  }

  template <typename V>
  static FR_INLINE Int<V> encode(V x) {
    using I = Int<V>;
    const I all = bit_cast<I>(x == x ? x : broadcast<V>(NAN));
    return ((all + 0x7fff + ((all >> 16) & 1)) >> 16) & 0xffff;
  }
};

template <typename S>
constexpr bool kIsHalf = std::is_same_v<S, Half> || std::is_same_v<S, BFloat16>;

}  // namespace fr
