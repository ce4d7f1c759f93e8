// A view's mask, and its sum.
#pragma once

#include <optional>

#include "cpu/view.h"

namespace fr {

// Under FR_BY_RANGE the mask holds the range map to begin with.
template <typename T>
class ViewMask {
  using V = Vec<T>;

 public:
  ViewMask(const ViewSample& view, const FrLoss& loss, RowSums& sums)
      : view_(view),
        maths_(view),
        width_(width_of(view.flow)),
        u_(view.flow, width_),
        v_(view.flow, width_),
        range_map_(view.mask, width_),
        rows_(loss, sums, width_) {
    if (view.occlusion != FR_BY_CONSISTENCY) return;
    opposite_.emplace(view.opposite, view.flow, FrTensor{}, view.opposite_zeros);
  }

  void operator()(int64_t, int top, int bottom) {
    const int occlusion = maths_.occlusion_now();
    for (int y = top; y < bottom; ++y) {
      if (occlusion == FR_BY_CONSISTENCY) {
        opposite_->locate(y);
        put(y, [m = maths_, back_u = opposite_->channel(0), back_v = opposite_->channel(1)](
                   int x, V u, V v)
                   FR_LAMBDA { return m.consistent(u, v, back_u(x).value, back_v(x).value); });
      } else {
        const T* range_map = occlusion == FR_BY_RANGE ? range_map_.row(0, 0, y) : nullptr;
        put(y, [&](int x, V, V)
                   FR_LAMBDA { return range_map ? load(range_map + x) : broadcast<V>(1.0f); });
      }
    }
  }

 private:
  template <typename Seen>
  FR_INLINE void put(int y, Seen seen) {
    const Masking<T> m = maths_;
    const T *us = u_.row(0, 0, y), *vs = v_.row(0, 1, y);
    const int left = origin_of(view_.offset, 0, 0);
    const V row = broadcast<V>(T(y)),
            source_row = broadcast<V>(T(y + origin_of(view_.offset, 0, 1)));
    const auto columns = [](int x) FR_LAMBDA {
      return __builtin_convertvector(lane_indices<V>() + x, V);
    };
    rows_.put(0, 0, y, [&](int x) FR_LAMBDA {
      const V u = load(us + x), v = load(vs + x);
      return m.value(seen(x, u, v), u, v, columns(x), row, columns(x + left), source_row);
    });
  }

  const ViewSample& view_;
  Masking<T> maths_;
  int width_;
  Reader<T> u_, v_, range_map_;
  LossRows<T> rows_;
  std::optional<Sampler<T>> opposite_;
};

template <typename T>
class SharedMask {
 public:
  SharedMask(const ViewSample& view, const FrLoss& loss, RowSums& sums)
      : shared_(view.shared_mask),
        height_(height_of(view.flow)),
        columns_(size_t(width_of(view.flow))),
        row_(1, width_of(view.flow)),
        rows_(loss, sums, width_of(view.flow)) {
    const int width = width_of(view.flow);
    for (int x = 0; x < width; ++x) columns_[x] = subsampled(x, width_of(shared_), width);
  }

  void operator()(int64_t, int top, int bottom) {
    T* const row = row_[0];
    for (int y = top; y < bottom; ++y) {
      const T* from =
          data_of<T>(shared_) + index_of(shared_, 0, 0, subsampled(y, height_of(shared_), height_));
      for (size_t x = 0; x < columns_.size(); ++x) row[x] = from[columns_[x] * shared_.stride[3]];
      rows_.put(0, 0, y, [&](int x) FR_LAMBDA { return load(row + x); });
    }
  }

 private:
  const FrTensor& shared_;
  int height_;
  std::vector<int> columns_;
  Rows<T> row_;
  LossRows<T> rows_;
};

}  // namespace fr
