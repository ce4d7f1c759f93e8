// Each pair of pixels is visited once, from the upper or left one, and credited to both.
#include "common/census.h"

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

// kGradients is 0 for the distance, 1 for the gradient of x and 2 for both.
template <typename T, int kGradients>
class Census {
  using V = Vec<T>;
  // What is kept of each recent row. A pixel collects its own pairs apart from those of others,
  // so that no load overlaps a store that is still in flight.
  enum Field { kGreyX, kGreyY, kGrad, kOwn, kOthers = kOwn + 2, kFields = kOthers + 2 };
  static constexpr int kSums = kGradients == 2 ? 2 : 1;

 public:
  explicit Census(const FrCensus& args)
      : pair_(args.pair),
        radius_(int(args.radius)),
        height_(height_of(pair_.x)),
        width_(width_of(pair_.x)),
        images_{{pair_.x, width_}, {pair_.y, width_}},
        results_{Writer<T>(kGradients ? pair_.grad_x : pair_.out), Writer<T>(pair_.grad_y)},
        ring_(kFields * (radius_ + 1), width_, 2 * radius_ + kLanes<T>) {}

  void operator()(int64_t n, int top, int bottom) {
    for (int y = top - radius_; y < top; ++y) stage(n, y);
    for (int y = top - radius_; y < bottom; ++y) {
      stage(n, y + radius_);
      for (int dx = -radius_; dx <= radius_; ++dx) {
        for (int dy = at_least(dx > 0 ? 0 : 1, top - y); dy <= radius_; ++dy) visit(y, dy, dx);
      }
      if (y >= top) finish(n, y);
    }
  }

 private:
  int slot(int y, int field) const { return (y + radius_ + 1) % (radius_ + 1) * kFields + field; }
  T* at(int y, int field) const { return ring_[slot(y, field)]; }

  void stage(int64_t n, int y) {
    const int64_t channels = pair_.x.size[1];
    const bool inside = y >= 0 && y < height_;
    for (int i = 0; i < 2; ++i) {
      ring_.fill(slot(y, kGreyX + i), black<T>(channels));
      if (!inside) continue;
      T* grey = at(y, kGreyX + i);
      for (int64_t c = 0; c < channels; ++c) {
        const T *from = images_[i].row(n, c, y), weight = grey_weight<T>(c, channels);
        for (int x = 0, width = width_; x < width; x += kLanes<T>) {
          store(grey + x, weight * (load(from + x) - T(kMidGrey)) + (c ? load(grey + x) : V{}));
        }
      }
      std::fill(grey + width_, grey + whole_vectors<T>(width_), black<T>(channels));
    }
    for (int i = 0; i < kSums; ++i)
      ring_.fill(slot(y, kOwn + i), 0), ring_.fill(slot(y, kOthers + i), 0);
    if (kGradients && inside) {
      read_row(pair_.grad, index_of(pair_.grad, n, 0, y), width_, at(y, kGrad));
    } else if (kGradients) {
      ring_.fill(slot(y, kGrad), 0);
    }
  }

  // The pairs from row y to the pixels dy below and dx to the right.
  void visit(int y, int dy, int dx) {
    T *const here = at(y, 0), *const there = at(y + dy, 0) + dx;
    const int64_t pitch = ring_.pitch();
    for (int x = at_most(-dx, 0), end = width_ - at_most(dx, 0); x < end; x += kLanes<T>) {
      const auto near = [&](int field) FR_LAMBDA { return here + field * pitch + x; };
      const auto far = [&](int field) FR_LAMBDA { return there + field * pitch + x; };
      const CensusPair<V> pair(load(far(kGreyX)) - load(near(kGreyX)),
                               load(far(kGreyY)) - load(near(kGreyY)));
      V sums[2];
      if (kGradients) {
        pair.slopes(load(near(kGrad)) + load(far(kGrad)), sums[0], sums[1]);
      } else {
        sums[0] = pair.distance();
      }
      for (int i = 0; i < kSums; ++i) {
        accumulate(near(kOwn + i), sums[i]), accumulate(far(kOthers + i), sums[i]);
      }
    }
  }

  void finish(int64_t n, int y) {
    const int64_t channels = pair_.x.size[1];
    for (int i = 0; i < kSums; ++i) {
      const T *own = at(y, kOwn + i), *others = at(y, kOthers + i);
      for (int64_t c = 0; c < (kGradients ? channels : 1); ++c) {
        const T weight = grey_weight<T>(c, channels);
        results_[i].put(n, c, y, [&](int x) FR_LAMBDA {
          return kGradients ? weight * (load(others + x) - load(own + x))
                            : load(others + x) + load(own + x);
        });
      }
    }
  }

  const FrPair& pair_;
  int radius_, height_, width_;
  Reader<T> images_[2];
  Writer<T> results_[2];
  Rows<T> ring_;
};

void census(FrCensus args) {
  FrPair& pair = args.pair;
  put_wanted_gradient_first(pair);
  const Extent extent{pair.x.size[0], height_of(pair.x),
                      40 * args.radius * (args.radius + 1) * pair.x.size[3], int(args.radius)};
  with_working_type(pair.x, pair.y, [&](auto zero) {
    using T = decltype(zero);
    if (!pair.grad.data) {
      for_each_band<Census<T, 0>>(pair.context, extent, args);
    } else if (pair.grad_y.data) {
      for_each_band<Census<T, 2>>(pair.context, extent, args);
    } else {
      for_each_band<Census<T, 1>>(pair.context, extent, args);
    }
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_census(const FrCensus* args, int size) {
  return fr::enter(args, size, fr::census);
}
