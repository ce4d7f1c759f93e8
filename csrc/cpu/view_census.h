// The census term of a view, from the flow to its sums and its gradient in one pass down the rows.
//
// Each pair of pixels is met once, when its lower row arrives, and its slope is kept. A radius
// later both of its pixels know their penalty's slope, and the pair's goes to their gradients.
// What lies outside the frame reaches only the rim, which weighs 0, so zeros stand for it.
#pragma once

#include <array>

#include "common/census.h"
#include "cpu/view.h"

namespace fr {

template <typename T, int kRadius>
class ViewCensus {
  using V = Vec<T>;
  enum Field { kGrey, kChange, kAlongX, kAlongY, kDistance, kUpstream, kGradWarped, kFields };
  static constexpr int kRows = kRadius + 1, kWindow = 2 * kRadius + 1, kDepth = 2 * kRows;
  static constexpr int kPairs = kWindow * kWindow / 2;

 public:
  ViewCensus(const ViewSample& view, const FrLoss& loss, RowSums& sums)
      : view_(view),
        height_(height_of(view.flow)),
        width_(width_of(view.flow)),
        sloped_(view.gradients[FR_PIXELWISE].data != nullptr),
        penalty_(view.penalty(FR_PIXELWISE)),
        image_mask_(view.image_mask()),
        source_(view.source, view.flow, view.offset, view.zeros),
        target_(view.target, width_),
        mask_(image_mask_, width_, 1),
        rows_(loss, sums, width_, kRadius),
        out_(view, FR_PIXELWISE),
        ring_(kFields * kDepth, width_, kRadius),
        ends_(kWindow, width_, kRadius),
        slopes_(kRows, int64_t{kPairs} * (sloped_ ? whole_vectors<T>(width_) : kLanes<T>)) {}

  void operator()(int64_t, int top, int bottom) {
    const int halo = sloped_ ? 2 * kRadius : kRadius, first = at_least(top - halo, 0);
    for (int y = first - kRadius; y < first; ++y) {
      for (const int field : {kGrey, kChange, kUpstream}) ring_.fill(slot(y, field), 0);
    }
    for (int y = first; y < bottom + halo; ++y) {
      if (y < height_) stage(y), meet(y);
      const int known = y - kRadius;
      if (known >= first && known < height_) {
        weigh(known, known >= top && known < bottom);
        if (sloped_) spread(known);
      }
      if (sloped_ && known - kRadius >= top) put_gradient(known - kRadius);
    }
  }

 private:
  int slot(int y, int field) const { return (y + kDepth) % kDepth * kFields + field; }
  T* at(int y, int field) const { return ring_[slot(y, field)]; }

  FR_NO_INLINE void stage(int y) {
    source_.locate(y);
    const auto warped = source_.channel(0);
    const T *target = target_.row(0, 0, y), *mask = mask_.row(0, 0, y);
    T *const grey = at(y, kGrey), *const change = at(y, kChange);
    T *const along_x = at(y, kAlongX), *const along_y = at(y, kAlongY);
    const T weight = grey_weight<T>(0, 1);
    const Ahead next(view_.target, 0, 0, y + 1);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const Sample<V> sample = warped(x);
      const V m = load(mask + x), a = Math<V>::product(sample.value, m);
      const V b = Math<V>::product(load(target + x), m);
      store(grey + x, weight * (a - T(kMidGrey))), store(change + x, weight * (b - a));
      store(along_x + x, sample.along_x * m), store(along_y + x, sample.along_y * m);
      next.fetch(x);
    }
  }

  using Column = std::array<V, kRows>;  // from the lowest row up

  // Calls visit(up) for the rows from kFirst up, in straight code.
  template <int kFirst = 0, typename Visit>
  static FR_INLINE void for_each_row(Visit visit) {
#pragma GCC unroll 4
    for (int up = kFirst; up < kRows; ++up) visit(up);
  }

  struct Recent {
    T* rows[kRows];

    FR_INLINE Column at(int x) const {
      Column values;
      for_each_row([&](int up) FR_LAMBDA { values[up] = load(rows[up] + x); });
      return values;
    }
  };

  Recent recent(int y, int field) const {
    Recent found;
    for (int up = 0; up < kRows; ++up) found.rows[up] = at(y - up, field);
    return found;
  }

  // For each pair that ends in row y, adds a share to `field` at its start, and kSign times that
  // at its end. from(x) gives shares(first, dx, slopes): those of the pairs that start at x, from
  // `first` rows up on, and end dx to the right.
  template <int kSign, typename From>
  FR_INLINE void for_each_pair(int y, int field, From from) {
    const Recent starts = recent(y, field);
    T* const ends = ends_[0];
    T* slopes = slopes_[y % kRows];
    const int64_t pitch = ends_.pitch(), step = sloped_ ? kLanes<T> : 0;
    const int width = width_;
    for (int x = 0; x < width; x += kLanes<T>) {
      const auto shares = from(x);
      Column own{};
      const auto visit = [&](auto first, int dx) FR_LAMBDA {
        const Column found = shares(first, dx, slopes);
        V total = found[first];
        for_each_row<first>([&](int up) FR_LAMBDA { own[up] += found[up]; });
        for_each_row<first + 1>([&](int up) FR_LAMBDA { total += found[up]; });
        // A row for each dx, so that no load overlaps a store that is still in flight.
        store(ends + (dx + kRadius) * pitch + x, total);
        slopes += (kRows - first) * step;
      };
#pragma GCC unroll 1
      for (int dx = -kRadius; dx <= 0; ++dx) visit(std::integral_constant<int, 1>{}, dx);
#pragma GCC unroll 1
      for (int dx = 1; dx <= kRadius; ++dx) visit(std::integral_constant<int, 0>{}, dx);
      store(starts.rows[0] + x, own[0]);
      for_each_row<1>([&](int up) FR_LAMBDA { accumulate(starts.rows[up] + x, own[up]); });
    }
    for (int x = 0; x < width; x += kLanes<T>) {
      V total{};
#pragma GCC unroll 7
      for (int i = 0; i < kWindow; ++i) total += load_near(ends + i * pitch + x, kRadius - i);
      accumulate(starts.rows[0] + x, T(kSign) * total);
    }
  }

  FR_NO_INLINE void meet(int y) {
    const Recent greys = recent(y, kGrey), changes = recent(y, kChange);
    for_each_pair<1>(y, kDistance, [&](int x) FR_LAMBDA {
      return [&, x, grey = greys.at(x), change = changes.at(x)](auto first, int dx,
                                                                T* slopes) FR_LAMBDA {
        const V end = load(greys.rows[0] + x + dx), end_change = load(changes.rows[0] + x + dx);
        // A pair is one long chain of steps. In two rounds, the processor overlaps more of them.
        CensusPair<V> pairs[kRows];
        for_each_row<first>(
            [&](int up) FR_LAMBDA { pairs[up] = {end - grey[up], end_change - change[up]}; });
        Column distances;
        for_each_row<first>([&](int up) FR_LAMBDA {
          const Sloped<V> found = pairs[up].evaluate();
          distances[up] = found.value, store(slopes + (up - first) * kLanes<T>, found.slope);
        });
        return distances;
      };
    });
  }

  FR_NO_INLINE void weigh(int y, bool owned) {
    const Penalty<T> penalty = penalty_;
    const T *distance = at(y, kDistance), *mask = rows_.upstream(0, 0, y);
    T* const upstream = at(y, kUpstream);
    const auto value = [&](int x) FR_LAMBDA {
      const auto found = penalty.evaluate(load(distance + x));
      store(upstream + x, load(mask + x) * found.slope);
      return found.value;
    };
    if (rows_.put(0, 0, y, value, owned) || !sloped_) return;
    // A NaN that counts stays in `upstream`, so the slopes need not carry it.
    rows_.hide(mask, upstream);
    zero_unless_finite(slopes_[y % kRows], int64_t{kPairs} * whole_vectors<T>(width_));
  }

  FR_NO_INLINE void spread(int y) {
    const Recent upstream = recent(y, kUpstream);
    for_each_pair<-1>(y, kGradWarped, [&](int x) FR_LAMBDA {
      return [&, x, start = upstream.at(x)](auto first, int dx, const T* slopes) FR_LAMBDA {
        const V end = load(upstream.rows[0] + x + dx);
        Column grads;
        for_each_row<first>([&](int up) FR_LAMBDA {
          grads[up] = (end + start[up]) * load(slopes + (up - first) * kLanes<T>);
        });
        return grads;
      };
    });
  }

  FR_NO_INLINE void put_gradient(int y) {
    const T *grad = at(y, kGradWarped), *along[] = {at(y, kAlongX), at(y, kAlongY)};
    const T factor = -grey_weight<T>(0, 1) * CensusPair<V>::slope_factor();
    out_.put(y, [&](int axis, int x)
                    FR_LAMBDA { return weighted(factor * load(grad + x), load(along[axis] + x)); });
  }

  const ViewSample& view_;
  int height_, width_;
  bool sloped_;
  Penalty<T> penalty_;
  FrTensor image_mask_;
  Sampler<T> source_;
  Reader<T> target_, mask_;
  LossRows<T> rows_;
  FlowWriter<T> out_;
  Rows<T> ring_, ends_, slopes_;
};

template <typename T>
void score_census(const ViewSample& view) {
  const int radius = int(view.radius);
  const auto run = radius == 1   ? sum_rows<ViewCensus<T, 1>>
                   : radius == 2 ? sum_rows<ViewCensus<T, 2>>
                                 : sum_rows<ViewCensus<T, 3>>;
  const FrLoss loss = view.loss<T>(FR_PIXELWISE, view.target, view.map_mask());
  run(view, loss, 60 * radius * (radius + 1), 2 * radius);
}

}  // namespace fr
