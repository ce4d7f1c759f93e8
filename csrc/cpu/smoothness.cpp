#include "common/smoothness.h"

#include "cpu/loss.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

// The latest rows of each channel, with room for a stencil to hang over either end.
template <typename T>
class Recent {
 public:
  Recent(int64_t channels, int width) : rows_(kDepth * channels, width, kDepth) {}
  T* at(int64_t c, int y) const { return rows_[kDepth * c + (y + kDepth) % kDepth]; }

 private:
  static constexpr int kDepth = 3;
  Rows<T> rows_;
};

template <typename T>
class Smoother {
  using V = Vec<T>;

 public:
  Smoother(const FrSmoothness& args, RowSums& sums)
      : loss_(args.loss),
        maths_(args),
        height_(height_of(loss_.x)),
        width_(width_of(loss_.x)),
        flow_(loss_.x.size[1], width_),
        image_(loss_.y.size[1], width_),
        vertical_(loss_.x.size[1], width_),
        horizontal_(1, width_),
        weights_(2, width_),
        rows_(loss_, sums, width_),
        out_(loss_.grad_x) {}

  void operator()(int64_t n, int top, int bottom) {
    // A pixel's gradient also comes from the stencils that start above it.
    const int first = loss_.grad.data ? top - maths_.order : top;
    for (int y = first, staged = at_least(first, 0); y < bottom; ++y) {
      for (; staged < at_most(y + maths_.order + 1, height_); ++staged) stage(n, staged);
      if (y >= 0) weigh(y);
      for (int64_t c = 0; c < loss_.x.size[1]; ++c) {
        if (!loss_.grad.data) {
          put_values(n, c, y);
        } else if (y < 0) {
          std::fill_n(vertical_.at(c, y), width_, T(0));
        } else {
          find_slopes(n, c, y);
          if (y >= top) put_gradient(n, c, y);
        }
      }
    }
  }

 private:
  void stage(int64_t n, int y) {
    for (int64_t c = 0; c < loss_.x.size[1]; ++c) {
      read_row(loss_.x, index_of(loss_.x, n, c, y), width_, flow_.at(c, y));
    }
    for (int64_t c = 0; c < loss_.y.size[1]; ++c) {
      read_row(loss_.y, index_of(loss_.y, n, c, y), width_, image_.at(c, y));
    }
  }

  void weigh(int y) {
    const Smoothness<T> m = maths_;
    const int width = width_;
    T *along = weights_[0], *down = weights_[1];
    std::fill_n(along, whole_vectors<T>(width), loss_.y.data ? 0 : m.scale[0]);
    std::fill_n(down, whole_vectors<T>(width), loss_.y.data ? 0 : m.scale[1]);
    if (!loss_.y.data) return;
    for (int64_t c = 0; c < loss_.y.size[1]; ++c) {
      const T *row = image_.at(c, y), *from = image_.at(c, y + m.edge_start);
      const T* to = image_.at(c, y + m.order);
      for (int x = 0; x < width; x += kLanes<T>) {
        accumulate(along + x, m.strength(load(row + x + m.order) - load(row + x + m.edge_start)));
        accumulate(down + x, m.strength(load(to + x) - load(from + x)));
      }
    }
    for (int axis = 0; axis < 2; ++axis) {
      T* row = weights_[axis];
      for (int x = 0; x < width; x += kLanes<T>) store(row + x, m.weight(load(row + x), axis));
    }
  }

  // Gives terms(x, f): the weighted f of the two differences at x, or 0 for one that does not fit.
  FR_INLINE auto terms_of(int64_t c, int y) const {
    const T* rows[3] = {flow_.at(c, y), flow_.at(c, y + 1), flow_.at(c, y + 2)};
    const T *along = weights_[0], *down = weights_[1];
    const bool fits_below = y + maths_.order < height_;
    const Int<V> last = (width_ - maths_.order) - lane_indices<V>();
    return [=, m = maths_](int x, auto f) FR_LAMBDA {
      const V dx = m.difference([&](int i) FR_LAMBDA { return load(rows[0] + x + i); });
      const V dy = m.difference([&](int i) FR_LAMBDA { return load(rows[i] + x); });
      return std::pair<V, V>{x < last ? load(along + x) * f(m.penalty, dx) : V{},
                             fits_below ? load(down + x) * f(m.penalty, dy) : V{}};
    };
  }

  void put_values(int64_t n, int64_t c, int y) {
    const auto terms = terms_of(c, y);
    rows_.put(n, c, y, [&](int x) FR_LAMBDA {
      const auto [along, down] = terms(x, [](const auto& p, V z) FR_LAMBDA { return p.value(z); });
      return along + down;
    });
  }

  void find_slopes(int64_t n, int64_t c, int y) {
    const auto terms = terms_of(c, y);
    const T* grad = rows_.upstream(n, c, y);
    T *horizontal = horizontal_.at(0, 0), *vertical = vertical_.at(c, y);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const auto [along, down] = terms(x, [](const auto& p, V z) FR_LAMBDA { return p.slope(z); });
      store(horizontal + x, along * load(grad + x)), store(vertical + x, down * load(grad + x));
    }
  }

  void put_gradient(int64_t n, int64_t c, int y) {
    const Smoothness<T> m = maths_;
    const T* horizontal = horizontal_.at(0, 0);
    const T* above[3] = {vertical_.at(c, y), vertical_.at(c, y - 1), vertical_.at(c, y - 2)};
    out_.put(n, c, y, [&](int x) FR_LAMBDA {
      return m.difference([&](int i) FR_LAMBDA { return load(horizontal + x - i); }) +
             m.difference([&](int i) FR_LAMBDA { return load(above[i] + x); });
    });
  }

  const FrLoss& loss_;
  Smoothness<T> maths_;
  int height_, width_;
  Recent<T> flow_, image_;
  Recent<T> vertical_, horizontal_;  // the gradients of the differences
  Rows<T> weights_;
  LossRows<T> rows_;
  Writer<T> out_;
};

void smoothness(const FrSmoothness& args) {
  const FrTensor& flow = args.loss.x;
  RowSums sums(args.loss, height_of(flow));
  const Extent extent{flow.size[0], height_of(flow), 32 * flow.size[1] * flow.size[3], 2};
  with_working_type(flow, args.loss.y, [&](auto zero) {
    for_each_band<Smoother<decltype(zero)>>(args.loss.context, extent, args, sums);
  });
  sums.write_totals();
}

}  // namespace
}  // namespace fr

const char* flowrecon_smoothness(const FrSmoothness* args, int size) {
  return fr::enter(args, size, fr::smoothness);
}
