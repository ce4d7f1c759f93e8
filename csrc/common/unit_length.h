// Scaling one pixel's vector of features to a length of 1.
#pragma once

#include "common/tensor.h"

namespace fr {

// Made from the sum of the features' squares, and the sum of their products with the gradient.
template <typename V>
struct UnitScale {
  V inverse, along;

  FR_INLINE UnitScale(V square, V dot, Scalar<V> least_square) {
    const V root = Math<V>::sqrt(at_least(square, broadcast<V>(least_square)));
    inverse = square == 0 ? V{} : 1 / root;
    // A length that was raised to the least one is a constant.
    along = square < least_square ? V{} : dot * inverse;
  }

  FR_INLINE V value(V feature) const { return feature * inverse; }
  FR_INLINE V gradient(V feature, V grad) const {
    return (grad - value(feature) * along) * inverse;
  }
};

}  // namespace fr
