// Vectors as wide as the target's registers, and the only intrinsics.
#pragma once

#include "common/math.h"

// The tests set FR_VECTOR_BYTES, to run AVX-512's width in any machine's instructions.
#if defined(FR_VECTOR_BYTES)
#elif defined(__AVX512F__)
#define FR_VECTOR_BYTES 64
#define FR_AVX512
#elif defined(__AVX2__)
#define FR_VECTOR_BYTES 32
#define FR_AVX2
#else
#define FR_VECTOR_BYTES 16
#if defined(__SSE2__)
#define FR_SSE2
#elif defined(__aarch64__)
#define FR_NEON
#endif
#endif

#if defined(FR_NEON)
#include <arm_neon.h>
#elif defined(FR_AVX512) || defined(FR_AVX2) || defined(FR_SSE2)
#include <immintrin.h>
#define FR_X86
#endif

// For lambdas in inner loops, which the compiler would otherwise weigh by their size.
#define FR_LAMBDA FR_FORCED
// For a pass over a row. Inlined, it would be compiled once for each caller, and gain nothing.
#define FR_NO_INLINE __attribute__((noinline))

namespace fr {

typedef float Floats __attribute__((vector_size(FR_VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(FR_VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(FR_VECTOR_BYTES)));
typedef int64_t Longs __attribute__((vector_size(FR_VECTOR_BYTES)));
typedef uint16_t Shorts __attribute__((vector_size(FR_VECTOR_BYTES / 2)));

template <typename T>
using Vec = std::conditional_t<sizeof(T) == 4, Floats, Doubles>;

template <typename T>
constexpr int kLanes = FR_VECTOR_BYTES / sizeof(T);

template <typename V, typename T>
FR_INLINE V load_as(const T* from) {
  V v;
  memcpy(&v, from, sizeof v);
  return v;
}

template <typename T>
FR_INLINE Vec<T> load(const T* from) {
  return load_as<Vec<T>>(from);
}

// Through a type that aliases T alone; memcpy would force every pointer and size to be reloaded.
template <typename T>
FR_INLINE void store(T* to, Vec<T> v) {
  typedef T Unaligned __attribute__((vector_size(FR_VECTOR_BYTES), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <typename T>
FR_INLINE void accumulate(T* to, Vec<T> v) {
  store(to, load(to) + v);
}

// Into the second-level cache. No address can fault.
FR_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// The vector that starts k elements after `at`, for k within a vector's length either way.
template <typename T>
FR_INLINE Vec<T> load_near(const T* at, int k) {
#if defined(FR_AVX512)
  // Every unaligned load of this width spans two cache lines, and costs more than a shuffle.
  if constexpr (sizeof(T) == 4) {
    if (__builtin_constant_p(k) && k != 0) {
      const T* low = k < 0 ? at - 16 : at;
      Floats shifted;  // the intrinsic wants its constant before inlining
      asm("valignd %3, %1, %2, %0"
          : "=v"(shifted)
          : "v"(load(low)), "v"(load(low + 16)), "i"(k & 15));
      return shifted;
    }
  }
#endif
  return load(at + k);
}

// A vector of lane(0), lane(1) and so on.
template <typename V, typename Lane>
FR_INLINE V by_lane(Lane lane) {
  V v{};
  for (int i = 0; i < static_cast<int>(sizeof v / sizeof v[0]); ++i) v[i] = lane(i);
  return v;
}

template <typename V>
FR_INLINE Int<V> lane_indices() {
  return by_lane<Int<V>>([](int i) { return i; });
}

template <typename V>
FR_INLINE double sum_lanes(V v) {
  double sum = 0;
  for (int i = 0; i < kLanes<Scalar<V>>; ++i) sum += v[i];
  return sum;
}

// Whether a comparison held in every lane.
template <typename Mask>
FR_INLINE bool all(Mask mask) {
#if defined(FR_AVX512)
  return _mm512_movepi32_mask(bit_cast<__m512i>(mask)) == 0xffff;
#elif defined(FR_AVX2)
  return _mm256_movemask_ps(bit_cast<__m256>(mask)) == 0xff;
#elif defined(FR_SSE2)
  return _mm_movemask_ps(bit_cast<__m128>(mask)) == 0xf;
#elif defined(FR_NEON)
  return vminvq_u32(bit_cast<uint32x4_t>(mask)) != 0;
#else
  bool held = true;
  for (size_t i = 0; i < sizeof mask / sizeof mask[0]; ++i) held &= mask[i] != 0;
  return held;
#endif
}

// left[i] = base[at[i]] and right[i] = base[at[i] + 1], with one 64-bit load for each lane.
// Hardware gathers are slower than this on AMD, and on Intel since the Downfall microcode.
FR_INLINE void load_pairs(const float* base, const int32_t* at, Floats& left, Floats& right) {
  asm volatile("" : "+r"(at));  // offsets kept from the last call would spill; load them again
#if defined(FR_AVX512) || defined(FR_AVX2)
  const auto pair = [&](int i) FR_LAMBDA { return _mm256_set1_pd(load_as<double>(base + at[i])); };
  // The pairs of lanes i, i + 1, i + 4 and i + 5. Blends run on more ports than inserts do.
  const auto four = [&](int i) FR_LAMBDA {
    return _mm256_castpd_ps(_mm256_blend_pd(_mm256_blend_pd(pair(i), pair(i + 1), 2),
                                            _mm256_blend_pd(pair(i + 4), pair(i + 5), 8), 12));
  };
#endif
#if defined(FR_AVX512)
  const __m512 a = _mm512_insertf32x8(_mm512_castps256_ps512(four(0)), four(8), 1);
  const __m512 b = _mm512_insertf32x8(_mm512_castps256_ps512(four(2)), four(10), 1);
  left = _mm512_shuffle_ps(a, b, 0x88), right = _mm512_shuffle_ps(a, b, 0xdd);
#elif defined(FR_AVX2)
  const __m256 a = four(0), b = four(2);
  left = _mm256_shuffle_ps(a, b, 0x88), right = _mm256_shuffle_ps(a, b, 0xdd);
#elif defined(FR_SSE2)
  const auto pair = [&](int i) FR_LAMBDA { return load_as<double>(base + at[i]); };
  const __m128 a = _mm_castpd_ps(_mm_setr_pd(pair(0), pair(1)));
  const __m128 b = _mm_castpd_ps(_mm_setr_pd(pair(2), pair(3)));
  left = _mm_shuffle_ps(a, b, 0x88), right = _mm_shuffle_ps(a, b, 0xdd);
#elif defined(FR_NEON)
  const float32x4_t a = vcombine_f32(vld1_f32(base + at[0]), vld1_f32(base + at[1]));
  const float32x4_t b = vcombine_f32(vld1_f32(base + at[2]), vld1_f32(base + at[3]));
  left = vuzp1q_f32(a, b), right = vuzp2q_f32(a, b);
#else
  left = by_lane<Floats>([&](int i) { return base[at[i]]; });
  right = by_lane<Floats>([&](int i) { return base[at[i] + 1]; });
#endif
}

FR_INLINE void load_pairs(const double* base, const int32_t* at, Doubles& left, Doubles& right) {
  left = by_lane<Doubles>([&](int i) { return base[at[i]]; });
  right = by_lane<Doubles>([&](int i) { return base[at[i] + 1]; });
}

// The adjoint of load_pairs. Neighbouring lanes overlap by one element, and a load that straddles
// a recent store must wait for it, so the even lanes go first.
template <typename T>
FR_INLINE void add_pairs(T* base, const int32_t* at, Vec<T> left, Vec<T> right) {
  typedef T Pair __attribute__((vector_size(2 * sizeof(T)), aligned(sizeof(T))));
  const auto lane = [](int i) { return 2 * i % kLanes<T> + 2 * i / kLanes<T>; };
  T pairs[2 * kLanes<T>];
  if constexpr (sizeof(T) == 4) {
    typedef uint64_t Both __attribute__((vector_size(FR_VECTOR_BYTES)));
    const Both l = bit_cast<Both>(left), r = bit_cast<Both>(right);
    store(pairs, bit_cast<Floats>((l & 0xffffffff) | r << 32));
    store(pairs + kLanes<T>, bit_cast<Floats>(l >> 32 | r >> 32 << 32));
  } else {
    for (int i = 0; i < kLanes<T>; ++i)
      pairs[2 * i] = left[lane(i)], pairs[2 * i + 1] = right[lane(i)];
  }
  asm("" : "+m"(pairs));  // reloading a pair is cheaper than extracting it
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    *reinterpret_cast<Pair*>(base + at[lane(i)]) += load_as<Pair>(pairs + 2 * i);
  }
}

#if defined(FR_X86) || defined(FR_NEON)
// Transposes four vectors within each group of four lanes.
FR_INLINE void transpose_fours(Floats (&v)[4]) {
  const auto zip = [](Floats a, Floats b, Floats& low, Floats& high) FR_LAMBDA {
#if defined(FR_AVX512)
    low = _mm512_maskz_unpacklo_ps(0xffff, a, b), high = _mm512_maskz_unpackhi_ps(0xffff, a, b);
#elif defined(FR_AVX2)
    low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
#elif defined(FR_SSE2)
    low = _mm_unpacklo_ps(a, b), high = _mm_unpackhi_ps(a, b);
#else
    low = vzip1q_f32(a, b), high = vzip2q_f32(a, b);
#endif
  };
  Floats even[2], odd[2];
  zip(v[0], v[2], even[0], even[1]), zip(v[1], v[3], odd[0], odd[1]);
  zip(even[0], odd[0], v[0], v[1]), zip(even[1], odd[1], v[2], v[3]);
}
#else
FR_INLINE void transpose_fours(Floats (&v)[4]) {
  const Floats old[] = {v[0], v[1], v[2], v[3]};
  for (int k = 0; k < 4; ++k)
    v[k] = by_lane<Floats>([&](int i) { return old[i % 4][i / 4 * 4 + k]; });
}
#endif

// to[k][i] = base[at[i] + k], with one 128-bit load for each lane.
FR_INLINE void load_fours(const float* base, const int32_t* at, Floats (&to)[4]) {
  asm volatile("" : "+r"(at));  // as in load_pairs
  for (int k = 0; k < 4; ++k) {
#if defined(FR_AVX512) || defined(FR_AVX2)
    const auto two = [&](int i) FR_LAMBDA {
      const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(base + at[i]));
      return _mm256_insertf128_ps(low, _mm_loadu_ps(base + at[i + 4]), 1);
    };
#endif
#if defined(FR_AVX512)
    to[k] = _mm512_insertf32x8(_mm512_castps256_ps512(two(k)), two(k + 8), 1);
#elif defined(FR_AVX2)
    to[k] = two(k);
#elif FR_VECTOR_BYTES == 16
    to[k] = load(base + at[k]);
#else
    to[k] = by_lane<Floats>([&](int i) { return base[at[i / 4 * 4 + k] + i % 4]; });
#endif
  }
  transpose_fours(to);
}

// The adjoint of load_fours. Lanes that are four apart follow each other, and rarely overlap.
FR_INLINE void add_fours(float* base, const int32_t* at, const Floats (&from)[4]) {
  typedef float Quarter __attribute__((vector_size(16), aligned(4)));
  Floats fours[] = {from[0], from[1], from[2], from[3]};
  transpose_fours(fours);
  asm("" : "+m"(fours));  // as in add_pairs
  for (int k = 0; k < 4; ++k) {
    for (int i = 0; i < kLanes<float>; i += 4) {
      const float* four = reinterpret_cast<const float*>(&fours[k]) + i;
      *reinterpret_cast<Quarter*>(base + at[i + k]) += load_as<Quarter>(four);
    }
  }
}

FR_INLINE void add_fours(double* base, const int32_t* at, const Doubles (&from)[4]) {
  add_pairs(base, at, from[0], from[1]), add_pairs(base + 2, at, from[2], from[3]);
}

// Correct to the last bit or so, one lane at a time where that takes a library call.
template <typename V, typename T, typename I>
struct ExactMath {
  using Scalar = T;
  using Int = I;

  static FR_INLINE I to_int(V x) { return __builtin_convertvector(x, I); }
  static FR_INLINE V floor(V x) {  // for values that fit an I
    const V truncated = __builtin_convertvector(to_int(x), V);
    return truncated > x ? truncated - 1 : truncated;
  }
  static FR_INLINE V abs(V x) { return bit_cast<V>(bit_cast<I>(x) & ~bit_cast<I>(-V{})); }
  static FR_INLINE V sqrt(V x) {
    return by_lane<V>([&](int i) { return Math<T>::sqrt(x[i]); });
  }
  static FR_INLINE V twice_rsqrt(V x) { return 2 / sqrt(x); }
  static FR_INLINE V exp(V x) {
    return by_lane<V>([&](int i) { return Math<T>::exp(x[i]); });
  }
  static FR_INLINE V pow(V x, T exponent) {
    return by_lane<V>([&](int i) { return Math<T>::pow(x[i], exponent); });
  }
  static FR_INLINE V product(V a, V b) {
    V rounded = a * b;
#if defined(FR_X86)
    asm("" : "+v"(rounded));
#elif defined(FR_NEON)
    asm("" : "+w"(rounded));
#else
    asm("" : "+m"(rounded));
#endif
    return rounded;
  }
};

template <>
struct Math<Doubles> : ExactMath<Doubles, double, Longs> {};

template <>
struct Math<Floats> : ExactMath<Floats, float, Ints> {
  using V = Floats;

#if defined(FR_AVX512)
  static FR_INLINE V floor(V x) { return _mm512_floor_ps(x); }
  static FR_INLINE V sqrt(V x) { return _mm512_maskz_sqrt_ps(0xffff, x); }
  static FR_INLINE V twice_rsqrt(V x) { return refine(x, _mm512_maskz_rsqrt14_ps(0xffff, x)); }
#elif defined(FR_AVX2)
  static FR_INLINE V floor(V x) { return _mm256_floor_ps(x); }
  static FR_INLINE V sqrt(V x) { return _mm256_sqrt_ps(x); }
  static FR_INLINE V twice_rsqrt(V x) { return refine(x, _mm256_rsqrt_ps(x)); }
#elif defined(FR_SSE2)
  static FR_INLINE V sqrt(V x) { return _mm_sqrt_ps(x); }
  static FR_INLINE V twice_rsqrt(V x) { return refine(x, _mm_rsqrt_ps(x)); }
#elif defined(FR_NEON)
  static FR_INLINE V floor(V x) { return vrndmq_f32(x); }
  static FR_INLINE V sqrt(V x) { return vsqrtq_f32(x); }
  static FR_INLINE V twice_rsqrt(V x) { return 2 / sqrt(x); }
#endif

  static FR_INLINE V exp(V x) { return exp2(x * float(M_LOG2E)); }
  // For a positive normal x, an infinity or a NaN.
  static FR_INLINE V pow(V x, float exponent) {
    return x < INFINITY ? exp2(exponent * log2(x)) : x;
  }

 private:
  // One Newton step doubles the bits of an estimate of 1 / sqrt(x). Its halving is left out.
  // The result is rounded, so that the difference of two equal ones is exactly 0.
  static FR_INLINE V refine(V x, V estimate) {
    return product(estimate, 3 - (x * estimate) * estimate);
  }

  // With x = 2^e m for m around 1, log(m) is 2 atanh((m - 1) / (m + 1)), a fast series.
  static FR_INLINE V log2(V x) {
    const Ints bits = bit_cast<Ints>(abs(x));
    const Ints e = (bits - bit_cast<int32_t>(float(M_SQRT1_2))) >> 23;
    const V m = bit_cast<V>(bits - e * (1 << 23));
    const V t = (m - 1) / (m + 1), u = t * t;
    constexpr float k = float(2 * M_LOG2E);
    const V series = k + u * (k / 3 + u * (k / 5 + u * (k / 7 + u * (k / 9))));
    return __builtin_convertvector(e, V) + t * series;
  }

  // Results below 2^-100 are 0, which keeps slow subnormals out of the products that follow.
  static FR_INLINE V exp2(V x) {
    const V bounded = clamp(x, broadcast<V>(-101.0f), broadcast<V>(128.0f));
    const V biased =
        bounded + (0x1.8p23f + 127);  // rounds, and leaves the exponent in the low bits
    const V f = (bounded - (biased - (0x1.8p23f + 127))) * float(M_LN2), g = f * f;
    const V high = (1.f / 24 + f * (1.f / 120)) + g * (1.f / 720 + f * (1.f / 5040));
    const V series = 1 + (f + g * ((1.f / 2 + f * (1.f / 6)) + g * high));
    return x < -100 ? V{} : series * bit_cast<V>((bit_cast<Ints>(biased) & 0xff) << 23);
  }
};

}  // namespace fr
