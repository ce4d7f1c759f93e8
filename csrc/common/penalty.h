// The penalties and their derivatives.
#pragma once

#include <float.h>

#include "common/math.h"
#include "flowrecon.h"

namespace fr {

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
  FR_INLINE V value(V z) const {
    const V b = base(z);
    if (linear_) return b;
    return root_ ? Math<V>::sqrt(b) : (b < kTiny ? V{} : Math<V>::pow(b, exponent_));
  }

  // With no eps, a root's slope at 0 is infinite. It is taken as 0, like that of |z|.
  template <typename V>
  FR_INLINE V slope(V z) const {
    const V one = broadcast<V>(1.0f);
    const V inner = squared_ ? z + z : (z > 0 ? one : (z < 0 ? -one : z));
    if (linear_) return inner;
    const V b = base(z);
    const V outer = root_ ? Math<V>::rsqrt(b) : Math<V>::pow(b, exponent_) / b;
    return b < kTiny ? V{} : exponent_ * outer * inner;
  }

 private:
  static constexpr T kTiny = sizeof(T) == 4 ? T(FLT_MIN) : T(DBL_MIN);

  template <typename V>
  FR_INLINE V base(V z) const {
    return squared_ ? z * z + floor_ : Math<V>::abs(z) + floor_;
  }

  bool squared_, linear_, root_;
  T floor_, exponent_;
};

}  // namespace fr
