// The penalties and their derivatives.
#pragma once

#include <float.h>

#include "common/math.h"
#include "flowrecon.h"

namespace fr {

template <typename V>
struct Sloped {
  V value, slope;
};

template <typename T>
class Penalty {
 public:
  FR_INLINE explicit Penalty(const FrPenalty& p)
      : squared_(p.squared != 0),
        linear_(p.exponent == 1),
        root_(p.exponent == 0.5),
        floor_(static_cast<T>(p.squared ? p.eps * p.eps : p.eps)),
        exponent_(static_cast<T>(p.exponent)) {}

  template <typename V>
  FR_INLINE Sloped<V> evaluate(V z) const {
    const Sloped<V> base = squared_ ? square(z) : magnitude(z);
    return linear_ ? base : root_ ? root(base) : power(base);
  }

  // The same for several values, which share the tests of the options.
  template <typename V, int N>
  FR_INLINE void evaluate(const V (&z)[N], Sloped<V> (&found)[N]) const {
    if (squared_) {
      FR_UNROLL for (int k = 0; k < N; ++k) found[k] = square(z[k]);
    } else {
      FR_UNROLL for (int k = 0; k < N; ++k) found[k] = magnitude(z[k]);
    }
    if (root_) {
      FR_UNROLL for (int k = 0; k < N; ++k) found[k] = root(found[k]);
    } else if (!linear_) {
      FR_UNROLL for (int k = 0; k < N; ++k) found[k] = power(found[k]);
    }
  }

  template <typename V>
  FR_INLINE V value(V z) const {
    return evaluate(z).value;
  }

  template <typename V>
  FR_INLINE V slope(V z) const {
    return evaluate(z).slope;
  }

 private:
  static constexpr T kTiny = sizeof(T) == 4 ? T(FLT_MIN) : T(DBL_MIN);

  template <typename V>
  FR_INLINE Sloped<V> square(V z) const {
    return {z * z + floor_, z + z};
  }

  template <typename V>
  FR_INLINE Sloped<V> magnitude(V z) const {
    const V one = broadcast<V>(1.0f);
    return {Math<V>::abs(z) + floor_, z > 0 ? one : (z < 0 ? -one : z)};
  }

  // With no eps, a root's slope at 0 is infinite. It is taken as 0, like that of |z|.
  template <typename V>
  static FR_INLINE Sloped<V> root(const Sloped<V>& base) {
    const V slope = T(0.5) / kRsqrtGain<V> * scaled_rsqrt(base.value) * base.slope;
    return {Math<V>::sqrt(base.value), base.value < kTiny ? V{} : slope};
  }

  template <typename V>
  FR_INLINE Sloped<V> power(const Sloped<V>& base) const {
    const V value = Math<V>::pow(base.value, exponent_);
    const V slope = exponent_ * quotient(value, base.value) * base.slope;
    return {base.value < kTiny ? V{} : value, base.value < kTiny ? V{} : slope};
  }

  bool squared_, linear_, root_;
  T floor_, exponent_;
};

}  // namespace fr
