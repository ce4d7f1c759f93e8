// Each pair of pixels is visited once, when its lower row arrives, and credited to both.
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
  enum Field { kGrey, kChange, kGrad, kOwn, kOthers = kOwn + 2, kFields = kOthers + 2 };
  static constexpr int kSums = kGradients == 2 ? 2 : 1, kMostRows = 4;

 public:
  explicit Census(const FrCensus& args)
      : pair_(args.pair),
        radius_(int(args.radius)),
        height_(height_of(pair_.x)),
        width_(width_of(pair_.x)),
        images_{{pair_.x, width_}, {pair_.y, width_}},
        results_{Writer<T>(kGradients ? pair_.grad_x : pair_.out), Writer<T>(pair_.grad_y)},
        ring_(kFields * (radius_ + 1), width_, 2 * (radius_ + kLanes<T>)) {}

  void operator()(int64_t n, int top, int bottom) {
    has_gaps_ = false;
    for (int y = top - radius_; y < top; ++y) stage(n, y);
    for (int y = top; y < bottom + radius_; ++y) {
      stage(n, y);
      for (int dx = -radius_; dx <= radius_; ++dx) {
        const int nearest = at_least(dx > 0 ? 0 : 1, y - bottom + 1);
        has_gaps_ ? visit<kGradients != 0>(n, y, nearest, dx) : visit<false>(n, y, nearest, dx);
      }
      if (y - radius_ >= top) finish(n, y - radius_);
    }
  }

 private:
  int slot(int y, int field) const { return (y + radius_ + 1) % (radius_ + 1) * kFields + field; }
  T* at(int y, int field) const { return ring_[slot(y, field)]; }

  void stage(int64_t n, int y) {
    const int64_t channels = pair_.x.size[1];
    const bool inside = y >= 0 && y < height_;
    T *const grey = at(y, kGrey), *const change = at(y, kChange);
    ring_.fill(slot(y, kGrey), black<T>(channels)), ring_.fill(slot(y, kChange), 0);
    for (int64_t c = 0; inside && c < channels; ++c) {
      const T *a = images_[0].row(n, c, y), *b = images_[1].row(n, c, y);
      const T weight = grey_weight<T>(c, channels);
      for (int x = 0, width = width_; x < width; x += kLanes<T>) {
        store(grey + x, weight * (load(a + x) - T(kMidGrey)) + (c ? load(grey + x) : V{}));
        accumulate(change + x, weight * (load(b + x) - load(a + x)));
      }
    }
    std::fill(grey + width_, grey + whole_vectors<T>(width_), black<T>(channels));
    for (int i = 0; i < kSums; ++i)
      ring_.fill(slot(y, kOwn + i), 0), ring_.fill(slot(y, kOthers + i), 0);
    if (kGradients && inside) {
      read_row(pair_.grad, index_of(pair_.grad, n, 0, y), width_, at(y, kGrad));
      has_gaps_ |= !squares_are_finite(grey, change);
    } else if (kGradients) {
      ring_.fill(slot(y, kGrad), 0);
    }
  }

  // With room for the step between any two of them.
  bool squares_are_finite(const T* grey, const T* change) const {
    V total{};
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      total += Math<V>::abs(load(grey + x)) + Math<V>::abs(load(change + x));
    }
    return all(is_finite((4 * total) * (4 * total)));
  }

  // The pairs that end in row y, and start dx to the left and at least `nearest` rows above. Only
  // that end is unaligned, and it is loaded and stored once for all of them. With kGaps, a pair
  // whose gradient is 0 passes on no NaN.
  template <bool kGaps>
  void visit(int64_t n, int y, int nearest, int dx) {
    const int count = radius_ + 1 - nearest;
    T* starts[kMostRows];
    for (int i = 0; i < count; ++i) starts[i] = at(y - nearest - i, 0);
    T* const end = at(y, 0) + dx;
    // Each dx fetches another channel.
    const int64_t pitch = ring_.pitch(), c = (dx + radius_) % pair_.x.size[1];
    const Ahead result =
        kGradients ? Ahead(pair_.grad_x, n, c, y - radius_) : Ahead(pair_.out, n, 0, y - radius_);
    const Ahead next[] = {{pair_.x, n, c, y + 1},
                          {pair_.y, n, c, y + 1},
                          dx == radius_ ? Ahead(pair_.grad, n, 0, y + 1) : result};
    const int last = width_ - at_most(dx, 0);
    for (int x = dx > 0 ? -whole_vectors<T>(dx) : 0; x < last; x += kLanes<T>) {
      const auto far = [&](int field) FR_LAMBDA { return end + field * pitch + x; };
      const V grey = load(far(kGrey)), change = load(far(kChange)), grad = load(far(kGrad));
      V totals[2] = {};
      for (int i = 0; i < count; ++i) {
        const auto near = [&](int field) FR_LAMBDA { return starts[i] + field * pitch + x; };
        const CensusPair<V> pair(grey - load(near(kGrey)), change - load(near(kChange)));
        V sums[2];
        if (kGradients) {
          const V both = grad + load(near(kGrad));
          pair.slopes(both, sums[0], sums[1]);
          for (int k = 0; kGaps && k < kSums; ++k) sums[k] = both == 0 ? V{} : sums[k];
        } else {
          sums[0] = pair.distance();
        }
        for (int k = 0; k < kSums; ++k) accumulate(near(kOwn + k), sums[k]), totals[k] += sums[k];
      }
      for (int k = 0; k < kSums; ++k) accumulate(far(kOthers + k), totals[k]);
      for (const Ahead& row : next) row.fetch(x);
    }
  }

  void finish(int64_t n, int y) {
    const int64_t channels = pair_.x.size[1];
    for (int i = 0; i < kSums; ++i) {
      const T *own = at(y, kOwn + i), *others = at(y, kOthers + i);
      for (int64_t c = 0; c < (kGradients ? channels : 1); ++c) {
        const T weight = grey_weight<T>(c, channels) * CensusPair<V>::slope_factor();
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
  bool has_gaps_ = false;  // whether the band has met a pixel that gives NaN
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
