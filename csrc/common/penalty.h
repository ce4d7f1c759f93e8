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

  // With no eps, a root's slope at 0 is infinite. It is taken as 0, like that of |z|.
  template <typename V>
  FR_INLINE Sloped<V> evaluate(V z) const {
    const V one = broadcast<V>(1.0f);
    const V base = squared_ ? z * z + floor_ : Math<V>::abs(z) + floor_;
    const V inner = squared_ ? z + z : (z > 0 ? one : (z < 0 ? -one : z));
    if (linear_) return {base, inner};
    if (root_)
      return {Math<V>::sqrt(base),
              base < kTiny ? V{} : T(0.25) * Math<V>::twice_rsqrt(base) * inner};
    const V power = Math<V>::pow(base, exponent_);
    return {base < kTiny ? V{} : power, base < kTiny ? V{} : exponent_ * (power / base) * inner};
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

  bool squared_, linear_, root_;
  T floor_, exponent_;
};

}  // namespace fr
