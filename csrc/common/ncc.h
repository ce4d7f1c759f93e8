// One less the squared local correlation, cov^2 / ((var_x + eps) (var_y + eps)), under a box.
//
// The moments are sums over the window's n pixels, so a variance here is n^2 times the true one.
#pragma once

#include "common/window.h"

namespace fr {

template <typename T>
struct Ncc : Window<T> {
  using Args = FrNcc;
  static constexpr int kMoments = 5;
  static constexpr bool kBox = true;
  // Rounding moves a variance by a small part of this, times the mean square. A smaller eps would
  // let that noise pass for texture in a flat window.
  static constexpr T kRounding = T(sizeof(T) == 4 ? 0x1p-19 : 0x1p-48);

  T middle, count, eps;

  // With an eps below the default, float32 serves only pixels that lie nearer the middle.
  explicit Ncc(const FrNcc& args)
      : Window<T>(args.window, args.padding, args.data_range,
                  2 * at_most(::sqrt(args.eps / 1e-5), 1.0)),
        middle(this->centre / 2),
        count(static_cast<T>(args.window * args.window)),
        eps(static_cast<T>(args.eps * args.data_range * args.data_range * count * count)) {}

  template <typename V>
  FR_INLINE Maps<V, 2> signals(V x, V y) const {
    return {{x - middle, y - middle}};
  }

  FR_INLINE Maps<T, 2> padding_signals(Offsets<T> offsets = {}) const {
    return signals(-offsets.x, -offsets.y);
  }

  static FR_INLINE bool are_finite(T x, T y) { return is_finite(x + y); }

  template <typename V>
  static FR_INLINE V remoteness(V x, V y) {
    return Math<V>::abs(x + y) + Math<V>::abs(x - y);
  }

  // sums holds those of x, y, their squares and their product. No offset changes the result.
  template <typename V>
  FR_INLINE V value(const Maps<V, 5>& sums, Offsets<T> = {}) const {
    return at_least(1 - parts(sums).score, V{});
  }

  // For x: the constant, and the factors of x and of y. For y: the constant, and the factor of y.
  // Its factor of x is the other gradient's factor of y.
  template <typename V>
  FR_INLINE Maps<V, 5> coefficients(const Maps<V, 5>& sums, V grad, Offsets<T> = {}) const {
    const Parts<V> p = parts(sums);
    const V twice = grad + grad, scored = twice * p.score;
    const V of_x = scored * p.per_x, of_y = scored * p.per_y, cross = twice * p.slope * p.per_y;
    return {{cross * sums.at[1] - of_x * sums.at[0], count * of_x, -count * cross,
             cross * sums.at[0] - of_y * sums.at[1], count * of_y}};
  }

  template <typename V>
  static FR_INLINE V gradient_x(const Maps<V, 5>& blurred, V x, V y) {
    return blurred.at[0] + x * blurred.at[1] + y * blurred.at[2];
  }

  template <typename V>
  static FR_INLINE V gradient_y(const Maps<V, 5>& blurred, V x, V y) {
    return blurred.at[3] + y * blurred.at[4] + x * blurred.at[2];
  }

 private:
  template <typename V>
  struct Parts {
    V per_x, per_y;  // the reciprocals of the variances with their eps
    V slope, score;  // the covariance times per_x; the squared correlation
  };

  // No sum here has two products to choose from, so the compiler fuses each in one way, and the
  // value is the same with and without the gradient.
  template <typename V>
  FR_INLINE Parts<V> parts(const Maps<V, 5>& sums) const {
    const auto scaled = [&](int m) { return Math<V>::product(broadcast<V>(count), sums.at[m]); };
    const auto reciprocal = [&](V sum, V squares) {
      const V least =
          at_least(Math<V>::product(broadcast<V>(kRounding), squares), broadcast<V>(eps));
      return quotient(broadcast<V>(1.0f), at_least(squares - sum * sum, V{}) + least);
    };
    const V per_x = reciprocal(sums.at[0], scaled(2)), per_y = reciprocal(sums.at[1], scaled(3));
    const V covariance = scaled(4) - sums.at[0] * sums.at[1], slope = covariance * per_x;
    return {per_x, per_y, slope, Math<V>::product(slope, covariance * per_y)};
  }
};

}  // namespace fr
