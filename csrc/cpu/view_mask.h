// A view's mask, and its sum.
#pragma once

#include <optional>

#include "cpu/view.h"

namespace fr {

// Under FR_RANGE the mask holds the range map to begin with.
template <typename T>
class ViewMask {
  using V = Vec<T>;

 public:
  ViewMask(const Scene& scene, const FrLoss& loss, RowSums& sums)
      : scene_(scene),
        maths_(scene),
        width_(width_of(scene.flow)),
        u_(scene.flow, width_),
        v_(scene.flow, width_),
        cover_(scene.mask, width_),
        rows_(loss, sums, width_) {
    if (scene.occlusion != FR_CONSISTENCY) return;
    opposite_.emplace(scene.opposite, scene.flow, FrTensor{}, scene.opposite_zeros);
  }

  void operator()(int64_t, int top, int bottom) {
    const int occlusion = maths_.occlusion_now();
    for (int y = top; y < bottom; ++y) {
      if (occlusion == FR_CONSISTENCY) {
        opposite_->locate(y);
        put(y, [m = maths_, back_u = opposite_->channel(0), back_v = opposite_->channel(1)](
                   int x, V u, V v)
                   FR_LAMBDA { return m.consistent(u, v, back_u(x).value, back_v(x).value); });
      } else {
        const T* cover = occlusion == FR_RANGE ? cover_.row(0, 0, y) : nullptr;
        put(y, [&](int x, V, V) FR_LAMBDA { return cover ? load(cover + x) : broadcast<V>(1.0f); });
      }
    }
  }

 private:
  template <typename Seen>
  FR_INLINE void put(int y, Seen seen) {
    const Masking<T> m = maths_;
    const T *us = u_.row(0, 0, y), *vs = v_.row(0, 1, y);
    const int left = origin_of(scene_.offset, 0, 0);
    const V row = broadcast<V>(T(y)),
            source_row = broadcast<V>(T(y + origin_of(scene_.offset, 0, 1)));
    const auto columns = [](int x) FR_LAMBDA {
      return __builtin_convertvector(lane_indices<V>() + x, V);
    };
    rows_.put(0, 0, y, [&](int x) FR_LAMBDA {
      const V u = load(us + x), v = load(vs + x);
      return m.value(seen(x, u, v), u, v, columns(x), row, columns(x + left), source_row);
    });
  }

  const Scene& scene_;
  Masking<T> maths_;
  int width_;
  Reader<T> u_, v_, cover_;
  LossRows<T> rows_;
  std::optional<Sampler<T>> opposite_;
};

template <typename T>
class LentMask {
 public:
  LentMask(const Scene& scene, const FrLoss& loss, RowSums& sums)
      : lent_(scene.lent),
        height_(height_of(scene.flow)),
        columns_(size_t(width_of(scene.flow))),
        row_(1, width_of(scene.flow)),
        rows_(loss, sums, width_of(scene.flow)) {
    const int width = width_of(scene.flow);
    for (int x = 0; x < width; ++x) columns_[x] = subsampled(x, width_of(lent_), width);
  }

  void operator()(int64_t, int top, int bottom) {
    T* const row = row_[0];
    for (int y = top; y < bottom; ++y) {
      const T* from =
          data_of<T>(lent_) + index_of(lent_, 0, 0, subsampled(y, height_of(lent_), height_));
      for (size_t x = 0; x < columns_.size(); ++x) row[x] = from[columns_[x] * lent_.stride[3]];
      rows_.put(0, 0, y, [&](int x) FR_LAMBDA { return load(row + x); });
    }
  }

 private:
  const FrTensor& lent_;
  int height_;
  std::vector<int> columns_;
  Rows<T> row_;
  LossRows<T> rows_;
};

}  // namespace fr
