// Arithmetic that reads the same for a scalar (CUDA) and for a vector (CPU).
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

// Without optimisation, forced inlining only multiplies the code to be compiled.
#ifdef __OPTIMIZE__
#define FR_FORCED __attribute__((always_inline))
#else
#define FR_FORCED
#endif

#ifdef __CUDACC__
#define FR_INLINE __host__ __device__ __forceinline__
#else
#define FR_INLINE inline FR_FORCED
#endif

namespace fr {

// Unrolls in device code alone. The arrays that such loops index must stay in registers there.
#ifdef __CUDA_ARCH__
#define FR_UNROLL _Pragma("unroll")
#define FR_NO_UNROLL _Pragma("unroll 1")
#else
#define FR_UNROLL
#define FR_NO_UNROLL
#endif

// The primitives for scalars. cpu/simd.h specialises this for vectors.
template <typename T>
struct Math {
  using Scalar = T;
  using Int = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

  static FR_INLINE Int to_int(T x) { return static_cast<Int>(x); }
  static FR_INLINE T floor(T x) { return ::floor(x); }
  static FR_INLINE T abs(T x) { return ::fabs(x); }
  static FR_INLINE T sqrt(T x) { return ::sqrt(x); }
  static FR_INLINE T exp(T x) { return ::exp(x); }
#ifdef __CUDA_ARCH__
  // For a positive x, and without the library's many special cases.
  static FR_INLINE T pow(T x, T exponent) { return ::exp2(exponent * ::log2(x)); }
  static FR_INLINE T rsqrt(T x) { return ::rsqrt(x); }
  // A product that is rounded before it is used, and never fused into a sum.
  static FR_INLINE float product(float a, float b) { return __fmul_rn(a, b); }
  static FR_INLINE double product(double a, double b) { return __dmul_rn(a, b); }
#else
  static FR_INLINE T pow(T x, T exponent) { return ::pow(x, exponent); }
  static FR_INLINE T rsqrt(T x) { return 1 / ::sqrt(x); }
  static FR_INLINE T product(T a, T b) {
    const volatile T rounded = a * b;
    return rounded;
  }
#endif
};

template <typename V>
FR_INLINE V quotient(V a, V b) {
  return a / b;
}

// x, or 0 for a NaN that to_int could not take.
template <typename V>
FR_INLINE V convertible(V x) {
  return x == x ? x : V{};
}

#ifdef __CUDA_ARCH__
// One instruction each, good to 2 ulp. They take subnormals for 0; scaling those costs 3 or 4 more.
#define FR_APPROXIMATE(name)                                 \
  FR_INLINE float approximate_##name(float x) {              \
    asm(#name ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                                \
  }
FR_APPROXIMATE(rcp)
FR_APPROXIMATE(sqrt)
FR_APPROXIMATE(rsqrt)
FR_APPROXIMATE(ex2)
FR_APPROXIMATE(lg2)
#undef FR_APPROXIMATE

FR_INLINE float quotient(float a, float b) { return a * approximate_rcp(b); }

FR_INLINE float convertible(float x) { return x; }

// Unlike a cast, this is defined for a NaN: it gives 0.
template <>
FR_INLINE int32_t Math<float>::to_int(float x) {
  return __float2int_rz(x);
}

template <>
FR_INLINE float Math<float>::sqrt(float x) {
  return approximate_sqrt(x);
}

template <>
FR_INLINE float Math<float>::rsqrt(float x) {
  return approximate_rsqrt(x);
}

template <>
FR_INLINE float Math<float>::exp(float x) {
  return approximate_ex2(x * float(M_LOG2E));
}

template <>
FR_INLINE float Math<float>::pow(float x, float exponent) {
  return approximate_ex2(exponent * approximate_lg2(x));
}
#endif

template <typename V>
using Scalar = typename Math<V>::Scalar;

// Integers as wide as V's lanes.
template <typename V>
using Int = typename Math<V>::Int;

// A vector's reciprocal root comes cheaper at twice its value, and a scalar's as it is.
template <typename V>
constexpr int kRsqrtGain = std::is_floating_point_v<V> ? 1 : 2;

template <typename V>
FR_INLINE V scaled_rsqrt(V x) {
  if constexpr (kRsqrtGain<V> == 1) {
    return Math<V>::rsqrt(x);
  } else {
    return Math<V>::twice_rsqrt(x);
  }
}

template <typename V, typename S>
FR_INLINE V broadcast(S value) {
  return static_cast<std::conditional_t<std::is_floating_point_v<S>, Scalar<V>, S>>(value) - V{};
}

template <typename To, typename From>
FR_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A NaN in x passes through these three.
template <typename V>
FR_INLINE V at_least(V x, V low) {
  return low > x ? low : x;
}

template <typename V>
FR_INLINE V at_most(V x, V high) {
  return high < x ? high : x;
}

template <typename V>
FR_INLINE V clamp(V x, V low, V high) {
  return at_most(at_least(x, low), high);
}

template <typename V>
FR_INLINE auto is_finite(V x) {
  return Math<V>::abs(x) < Scalar<V>(INFINITY);
}

// A product in which a weight of 0 hides any value, also a NaN or an infinity.
template <typename V>
FR_INLINE V weighted(V weight, V value) {
  return weight == 0 ? V{} : weight * value;
}

template <typename I>
FR_INLINE I ceil_div(I count, I step) {
  return (count + step - 1) / step;
}

}  // namespace fr
