#include "cpu/smoothness.h"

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
  int64_t channel_pitch() const { return kDepth * rows_.pitch(); }

 private:
  static constexpr int kDepth = 3;
  Rows<T> rows_;
};

template <typename T, bool kDiagonals>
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
        falling_(kDiagonals ? loss_.x.size[1] : 0, width_),
        rising_(kDiagonals ? loss_.x.size[1] : 0, width_),
        weights_(2, width_),
        rows_(loss_, sums, width_),
        out_(loss_.grad_x) {
    for (int axis = 0; axis < 2; ++axis) weights_.fill(axis, maths_.scale[axis]);
  }

  void operator()(int64_t n, int top, int bottom) {
    // A pixel's gradient also comes from the stencils that start above it.
    const bool gradient = loss_.grad_x.data;
    const int first = gradient ? top - maths_.order : top;
    for (int y = first, staged = at_least(first, 0); y < bottom; ++y) {
      for (; staged < at_most(y + maths_.order + 1, height_); ++staged) stage(n, staged);
      if (y >= 0) weigh(n, y);
      for (int64_t c = 0; c < loss_.x.size[1]; ++c) {
        if (!gradient) {
          penalize<false>(n, c, y, true);
        } else if (y < 0) {
          std::fill_n(vertical_.at(c, y), width_, T(0));
          if (kDiagonals)
            std::fill_n(falling_.at(c, y), width_, T(0)),
                std::fill_n(rising_.at(c, y), width_, T(0));
        } else {
          penalize<true>(n, c, y, y >= top);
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

  void weigh(int64_t n, int y) {
    if (!loss_.y.data) return;
    const Smoothness<T> m = maths_;
    const int64_t channels = loss_.y.size[1], pitch = image_.channel_pitch();
    const T *row = image_.at(0, y), *from = image_.at(0, y + m.edge_start);
    const T* to = image_.at(0, y + m.order);
    T *const along = weights_[0], *const down = weights_[1];
    const auto ahead = [&](int64_t c) {
      return Ahead(loss_.y, n, at_most(c, channels - 1), y + m.order + 1);
    };
    const Ahead next[] = {ahead(0), ahead(1), ahead(2)};
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      V across{}, below{};
      for (int64_t c = 0, i = x; c < channels; ++c, i += pitch) {
        across += m.strength(load(row + i + m.order) - load(row + i + m.edge_start));
        below += m.strength(load(to + i) - load(from + i));
      }
      store(along + x, m.weight(across, 0)), store(down + x, m.weight(below, 1));
      for (const Ahead& channel : next) channel.fetch(x);
    }
  }

  // Puts a row of the map, and keeps the gradients of its differences.
  template <bool kSlopes>
  void penalize(int64_t n, int64_t c, int y, bool owned) {
    const Smoothness<T> m = maths_;
    const T* rows[3] = {flow_.at(c, y), flow_.at(c, y + 1), flow_.at(c, y + 2)};
    const T *along = weights_[0], *down = weights_[1];
    const T* grad = kSlopes ? rows_.upstream(n, c, y) : nullptr;
    T *const horizontal = horizontal_.at(0, 0), *const vertical = vertical_.at(c, y);
    const bool fits_below = y + m.order < height_;
    const Int<V> last = (width_ - m.order) - lane_indices<V>();
    const Ahead next(loss_.x, n, c, y + m.order + 1), next_out(loss_.grad_x, n, c, y + 1);
    const auto value = [&](int x) FR_LAMBDA {
      const auto dx =
          m.penalty.evaluate(m.difference([&](int i) FR_LAMBDA { return load(rows[0] + x + i); }));
      const auto dy =
          m.penalty.evaluate(m.difference([&](int i) FR_LAMBDA { return load(rows[i] + x); }));
      next.fetch(x);
      if (kSlopes) {
        next_out.fetch(x);
        store(horizontal + x, x < last ? load(along + x) * dx.slope * load(grad + x) : V{});
        store(vertical + x, fits_below ? load(down + x) * dy.slope * load(grad + x) : V{});
      }
      V sum = (x < last ? Math<V>::product(load(along + x), dx.value) : V{}) +
              (fits_below ? Math<V>::product(load(down + x), dy.value) : V{});
      for (int rises = 0; kDiagonals && rises < 2; ++rises) {
        const auto found = m.penalty.evaluate(m.difference(
            [&](int i) FR_LAMBDA { return load(rows[i] + x + m.diagonal_column(rises, i)); }, 2));
        const auto fits = (fits_below ? x : width_) < last;
        if (kSlopes)
          store((rises ? rising_ : falling_).at(c, y) + x,
                fits ? m.scale[0] * found.slope * load(grad + x) : V{});
        sum += fits ? m.scale[0] * found.value : V{};
      }
      return sum;
    };
    rows_.put(n, c, y, value, owned);
  }

  void put_gradient(int64_t n, int64_t c, int y) {
    const Smoothness<T> m = maths_;
    const T* horizontal = horizontal_.at(0, 0);
    const T* above[3] = {vertical_.at(c, y), vertical_.at(c, y - 1), vertical_.at(c, y - 2)};
    out_.put(n, c, y, [&](int x) FR_LAMBDA {
      V sum = m.difference([&](int i) FR_LAMBDA { return load(horizontal + x - i); }) +
              m.difference([&](int i) FR_LAMBDA { return load(above[i] + x); });
      for (int rises = 0; kDiagonals && rises < 2; ++rises) {
        const Recent<T>& slopes = rises ? rising_ : falling_;
        sum += m.difference(
            [&](int i)
                FR_LAMBDA { return load(slopes.at(c, y - i) + x - m.diagonal_column(rises, i)); },
            2);
      }
      return sum;
    });
  }

  const FrLoss& loss_;
  Smoothness<T> maths_;
  int height_, width_;
  Recent<T> flow_, image_;
  Recent<T> vertical_, horizontal_, falling_, rising_;  // the gradients of the differences
  Rows<T> weights_;
  LossRows<T> rows_;
  Writer<T> out_;
};

}  // namespace

void smoothness(const FrSmoothness& args, bool diagonals) {
  const FrTensor& flow = args.loss.x;
  RowSums sums(args.loss, height_of(flow));
  const Extent extent{flow.size[0], height_of(flow), 32 * flow.size[1] * flow.size[3], 2};
  with_working_type(flow, args.loss.y, [&](auto zero) {
    using T = decltype(zero);
    diagonals ? for_each_band<Smoother<T, true>>(args.loss.context, extent, args, sums)
              : for_each_band<Smoother<T, false>>(args.loss.context, extent, args, sums);
  });
  sums.write_totals();
}

}  // namespace fr

const char* flowrecon_smoothness(const FrSmoothness* args, int size) {
  return fr::enter(args, size, [](const FrSmoothness& given) { fr::smoothness(given, false); });
}
