// The mask, the sums and the incoming gradient, which every loss kernel treats alike.
//
// A weight of 0 hides even a NaN. The busy loops only multiply, and the rare row whose sum is not
// finite is mended afterwards.
#pragma once

#include <vector>

#include "cpu/rows.h"

namespace fr {

// A sum for each row of the map, so that the totals do not depend on the threads.
class RowSums {
 public:
  struct Sum {
    double total, weight;
  };

  RowSums(const FrLoss& loss, int height)
      : loss_(loss),
        height_(height),
        sums_(loss.weight.data ? loss.x.size[0] * loss.x.size[1] * height : 0) {}

  Sum& at(int64_t n, int64_t c, int y) { return sums_[(n * loss_.x.size[1] + c) * height_ + y]; }

  void write_totals() {
    if (!loss_.weight.data) return;
    for (int64_t n = 0; n < loss_.x.size[0]; ++n) {
      Sum sum{};
      const Sum* row = &at(n, 0, 0);
      for (int64_t i = 0; i < loss_.x.size[1] * height_; ++i) {
        sum.total += row[i].total, sum.weight += row[i].weight;
      }
      if (loss_.total.data) write(loss_.total, index_of(loss_.total, n, 0), sum.total);
      write(loss_.weight, index_of(loss_.weight, n, 0), sum.weight);
    }
  }

 private:
  const FrLoss& loss_;
  int height_;
  std::vector<Sum> sums_;
};

// One thread's access to rows of the map, which is `width` wide. Its outer `rim` pixels weigh 0.
template <typename T>
class LossRows {
  using V = Vec<T>;

 public:
  LossRows(const FrLoss& loss, RowSums& sums, int width, int64_t rim = 0)
      : loss_(loss),
        sums_(sums),
        width_(width),
        rim_(int(at_most<int64_t>(rim, width))),
        mask_(loss.mask, width, 1),
        grad_(loss.grad, width),
        map_(loss.map),
        scratch_(3, width) {}

  // Masks the row of at(0), at(kLanes) and so on, then writes or sums it. A row that lies in
  // another thread's band is not `owned`. Returns whether all values were finite, hidden or not.
  template <typename At>
  FR_INLINE bool put(int64_t n, int64_t c, int y, At at, bool owned = true) {
    const T* mask = mask_row(n, y);
    T* const map = loss_.map.data ? map_.begin(n, c, y) : scratch_[2];
    RowSums::Sum sum = add_up(mask, [&](int x, V m) FR_LAMBDA {
      const V value = at(x) * m;
      return store(map + x, value), value;
    });
    const bool finite = is_finite(sum.total);
    if (!finite) sum = add_up_visible(mask, map);
    if (loss_.map.data) map_.commit();
    if (owned && loss_.weight.data) sums_.at(n, c, y) = sum;
    return finite;
  }

  // The gradient of each unmasked value of a row, with zeros after its end.
  T* upstream(int64_t n, int64_t c, int y) {
    const T* mask = mask_row(n, y);
    T* row = scratch_[0];
    if (!loss_.grad.data) return copy_vectors(mask, width_, row), row;
    const T* grad = grad_.row(n, c, y);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      store(row + x, weighted(load(mask + x), load(grad + x)));
    }
    return row;
  }

  // Zeroes a row of products wherever their weights are 0.
  FR_NO_INLINE void hide(const T* weights, T* row) const {
    for (int x = 0; x < width_; x += kLanes<T>) {
      store(row + x, load(weights + x) == 0 ? V{} : load(row + x));
    }
  }

 private:
  FR_NO_INLINE RowSums::Sum add_up_visible(const T* mask, T* map) const {
    hide(mask, map);
    return add_up(mask, [&](int x, V) FR_LAMBDA { return load(map + x); });
  }

  template <typename Masked>
  FR_INLINE RowSums::Sum add_up(const T* mask, Masked masked) const {
    // A longer run would lose digits in T.
    constexpr int kRun = 128 * kLanes<T>;
    RowSums::Sum sum{};
    for (int x = 0, width = width_; x < width;) {
      V total{}, weight{};
      for (const int end = at_most(x + kRun, width); x < end; x += kLanes<T>) {
        const V m = load(mask + x);
        total += masked(x, m), weight += m;
      }
      sum.total += sum_lanes(total), sum.weight += sum_lanes(weight);
    }
    return sum;
  }

  const T* mask_row(int64_t n, int y) {
    const T* mask = mask_.row(n, 0, y);
    if (rim_ == 0) return mask;
    T* row = scratch_[1];
    if (y < rim_ || y >= height_of(loss_.x) - rim_) {
      std::fill_n(row, width_, T(0));
    } else if (width_ > 2 * rim_) {
      std::copy_n(mask + rim_, width_ - 2 * rim_, row + rim_);
    }
    return row;
  }

  const FrLoss& loss_;
  RowSums& sums_;
  int width_, rim_;
  Reader<T> mask_, grad_;
  Writer<T> map_;
  Rows<T> scratch_;
};

}  // namespace fr
