// SSIM and NCC a row at a time: each blur runs down a ring of recent rows, then along the result.
#pragma once

#include "common/window.h"
#include "cpu/loss.h"
#include "cpu/parallel.h"
#include "cpu/window_offset.h"

namespace fr {
namespace {

// Each usual window, from 3 to 11, gets unrolled code in float32. This radius serves the rest.
constexpr int kAnyRadius = -1;

// Rows that are blurred down at once. The ring outgrows the first-level cache, so they share loads.
constexpr int kBatch = 4;

// at(k) gives the value k pixels from the centre.
template <typename Measure, typename At>
FR_INLINE auto blur(const Measure& maths, int radius, At at) {
  auto sum = at(0);
  using V = decltype(sum);
  if constexpr (!Measure::kBox) sum = Math<V>::product(broadcast<V>(maths.taps[0]), sum);
#pragma GCC unroll 7
  for (int k = 1; k <= radius; ++k) {
    if constexpr (Measure::kBox) {
      sum += at(-k) + at(k);
    } else {
      sum += maths.taps[k] * (at(-k) + at(k));
    }
  }
  return sum;
}

// Calls put(i, the sum of at(i) to at(i + 2 * radius)) for each row of a batch. The rows that lie
// in all four windows are added only once. Nothing is subtracted, so a NaN stays in its own
// windows.
template <typename At, typename Put>
FR_INLINE void add_down(int radius, At at, Put put) {
  static_assert(kBatch == 4);
  const int last = 2 * radius;
  if (radius < 2) {
    for (int i = 0; i < kBatch; ++i) put(i, radius ? at(i) + at(i + 1) + at(i + 2) : at(i));
    return;
  }
  auto all = at(3);
#pragma GCC unroll 12
  for (int k = 4; k <= last; ++k) all += at(k);
  const auto upper = all + at(2), lower = all + at(last + 1);
  const auto first_two = upper + at(1), last_two = lower + at(last + 2);
  put(0, first_two + at(0)), put(1, first_two + at(last + 1));
  put(2, last_two + at(2)), put(3, last_two + at(last + 3));
}

// Blurs kOut maps: the kIn of which it holds rows, then their squares, and then their product.
template <template <typename> class Measure, typename T, int kRadius, int kIn, int kOut>
class RingBlur {
  using V = Vec<T>;
  static constexpr bool kBox = Measure<T>::kBox;
  // Along a row, a box of nine is three sums of three, which takes half as many additions.
  static constexpr bool kByThrees = kBox && kRadius == 4;

 public:
  // Zero padding stands for `outside` in the first two maps, and for 0 in any others that it holds.
  RingBlur(const Measure<T>& maths, int height, int width, Maps<T, 2> outside)
      : maths_(maths),
        height_(height),
        width_(width),
        depth_(2 * (maths.radius + kBatch)),
        ring_(kIn * (depth_ + 1), width, kLanes<T>),
        columns_(kOut * kBatch, width, maths.radius + 2 * kLanes<T>),
        threes_(kByThrees ? kOut : 0, width, maths.radius + 2 * kLanes<T>) {
    const T a = outside.at[0], b = outside.at[1], pads[] = {a, b, a * a, b * b, a * b};
    ring_.fill(kIn * depth_, a), ring_.fill(kIn * depth_ + 1, b);
    for (int m = 0; m < kOut; ++m) {
      outside_[m] = blur(maths, radius(), [&](int) { return broadcast<V>(pads[m]); })[0];
    }
  }

  // Row y of the first map. That of each other lies one pitch further.
  T* slot(int y) const { return ring_[y % depth_ * kIn]; }
  int64_t pitch() const { return ring_.pitch(); }

  // Prepares for the rows from y on, and returns the first row that it will ask for.
  int start(int y) {
    first_ = batch_of(y) - kBatch;
    return next_ = at_least(batch_of(y) - radius(), 0);
  }

  // Gives at(x), the blurred maps of row y. Calls fill(row) for each row that it lacks.
  template <typename Fill>
  FR_INLINE auto row(int y, Fill fill) {
    if (y >= first_ + kBatch) {
      first_ = batch_of(y);
      for (; next_ < at_most(first_ + kBatch + radius(), height_); ++next_) fill(next_);
      blur_down();
    }
    const T* first = columns_[(y - first_) * kOut];
    if constexpr (kByThrees) first = add_threes(first);
    return [first, step = columns_.pitch(), m = maths_, r = radius()](int x) FR_LAMBDA {
      Maps<V, Measure<T>::kMoments> maps{};
#pragma GCC unroll 5
      for (int i = 0; i < kOut; ++i) {
        const auto at = [&](int k) FR_LAMBDA { return load_near(first + i * step + x, k); };
        maps.at[i] =
            kByThrees ? at(0) + (at(-3) + at(3)) : blur(m, kRadius == kAnyRadius ? r : kRadius, at);
      }
      return maps;
    };
  }

 private:
  static constexpr int kMostRows =
      (kRadius == kAnyRadius ? FR_MAX_WINDOW - 1 : 2 * kRadius) + kBatch;

  FR_INLINE int radius() const { return kRadius == kAnyRadius ? maths_.radius : kRadius; }

  // A box's rounding depends on a row's place in its batch, so that must not depend on the bands.
  static FR_INLINE int batch_of(int y) { return kBox ? y - y % kBatch : y; }

  // The sum of each pixel and its two neighbours, for each of a row's maps.
  FR_INLINE const T* add_threes(const T* from) const {
    T* const to = threes_[0];
    const int64_t step = columns_.pitch();
    for (int x = -kLanes<T>, end = width_ + 3; x < end; x += kLanes<T>) {
#pragma GCC unroll 5
      for (int i = 0; i < kOut; ++i) {
        const T* at = from + i * step + x;
        store(to + i * step + x, load(at) + (load_near(at, -1) + load_near(at, 1)));
      }
    }
    return to;
  }

  void blur_down() {
    const Window<T> m = maths_;
    const int r = radius(), count = 2 * r + kBatch, width = width_;
    const T* rows[kMostRows] = {};
    for (int k = 0; k < count; ++k) {
      const int source = m.source(first_ - r + k, height_);
      rows[k] = source < 0 ? ring_[kIn * depth_] : slot(source);
    }
    T* const to = columns_[0];
    const int64_t step = columns_.pitch();
    if constexpr (kBox) {
      add_columns(rows, to, step);
    } else {
      weigh_columns(rows, to, step);
    }
    for (int k = 1; k <= r; ++k) {
      for (const int x : {-k, width - 1 + k}) {
        const int source = m.source(x, width);
        for (int i = 0; i < kOut * kBatch; ++i) {
          to[i * step + x] = source < 0 ? outside_[i % kOut] : to[i * step + source];
        }
      }
    }
  }

  FR_INLINE void weigh_columns(const T* const* rows, T* to, int64_t step) const {
    const Measure<T> m = maths_;
    const int r = radius(), count = 2 * r + kBatch, width = width_;
    V values[kMostRows] = {};
    for (int in = 0; in < kIn; ++in) {
      const int64_t offset = in * ring_.pitch();
      for (int x = 0; x < width; x += kLanes<T>) {
        for (int k = 0; k < count; ++k) values[k] = load(rows[k] + offset + x);
#pragma GCC unroll 2
        for (int power = 0; power < kOut / kIn; ++power) {
          for (int k = 0; power && k < count; ++k)
            values[k] = Math<V>::product(values[k], values[k]);
#pragma GCC unroll 4
          for (int i = 0; i < kBatch; ++i) {
            const V sum = blur(m, r, [&](int k) FR_LAMBDA { return values[i + r + k]; });
            store(to + (i * kOut + power * kIn + in) * step + x, sum);
          }
        }
      }
    }
  }

  FR_INLINE void add_columns(const T* const* rows, T* to, int64_t step) const {
    const int r = radius(), width = width_;
    const int64_t pitch = ring_.pitch();
    const auto add = [&](int map, int x, auto at) FR_LAMBDA {
      add_down(r, at,
               [&](int i, V sum) FR_LAMBDA { store(to + (i * kOut + map) * step + x, sum); });
    };
    for (int in = 0; in < kIn; ++in) {
      for (int x = 0; x < width; x += kLanes<T>) {
        V values[kMostRows] = {};
#pragma GCC unroll 18
        for (int k = 0; k < 2 * r + kBatch; ++k) values[k] = load(rows[k] + in * pitch + x);
        add(in, x, [&](int k) FR_LAMBDA { return values[k]; });
        if (kOut > kIn) add(kIn + in, x, [&](int k) FR_LAMBDA { return values[k] * values[k]; });
      }
    }
    for (int x = 0; kOut > 2 * kIn && x < width; x += kLanes<T>) {
      add(2 * kIn, x,
          [&](int k) FR_LAMBDA { return load(rows[k] + x) * load(rows[k] + pitch + x); });
    }
  }

  const Measure<T>& maths_;
  int height_, width_, depth_;
  Rows<T> ring_;  // and a last row of padding
  Rows<T> columns_, threes_;
  T outside_[kOut] = {};
  int first_ = 0, next_ = 0;  // the row with which the batch starts; the row that the ring lacks
};

// The windowed moments of one plane's rows, from the top down.
template <template <typename> class Measure, typename T, int kRadius>
class Moments {
 public:
  Moments(const FrLoss& loss, const Measure<T>& maths, OffsetWatch& watch)
      : loss_(loss),
        maths_(maths),
        watch_(watch),
        width_(width_of(loss.x)),
        x_(loss.x, width_),
        y_(loss.y, width_),
        blur_(maths, height_of(loss.x), width_, maths.padding_signals()) {}

  void start(int64_t n, int64_t c, int y) { n_ = n, c_ = c, blur_.start(y); }

  FR_INLINE auto row(int y) {
    const auto blurred = blur_.row(y, [&](int lacking) { stage(lacking); });
    const int later = y + kBatch + maths_.radius;
    return [blurred, a = Ahead(loss_.x, n_, c_, later), b = Ahead(loss_.y, n_, c_, later)](int x)
               FR_LAMBDA {
                 a.fetch(x), b.fetch(x);
                 return blurred(x);
               };
  }

  // The two signals of a row that the ring still holds.
  std::pair<T*, T*> pixels(int y) const { return {blur_.slot(y), blur_.slot(y) + blur_.pitch()}; }

 private:
  void stage(int y) {
    const T *a = x_.row(n_, c_, y), *b = y_.row(n_, c_, y);
    T *const s = blur_.slot(y), *const d = s + blur_.pitch();
    const Measure<T> m = maths_;
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const auto signals = m.signals(load(a + x), load(b + x));
      store(s + x, signals.at[0]), store(d + x, signals.at[1]);
    }
    if constexpr (sizeof(T) == 4) watch_.glance(maths_, n_, y, s, d);
  }

  const FrLoss& loss_;
  const Measure<T>& maths_;
  OffsetWatch& watch_;
  int width_;
  Reader<T> x_, y_;
  RingBlur<Measure, T, kRadius, 2, Measure<T>::kMoments> blur_;
  int64_t n_ = 0, c_ = 0;
};

template <template <typename> class Measure, typename T, int kRadius>
class Forward {
 public:
  Forward(const FrLoss& loss, const Measure<T>& maths, RowSums& sums, OffsetWatch& watch)
      : channels_(loss.x.size[1]),
        maths_(maths),
        moments_(loss, maths, watch),
        rows_(loss, sums, width_of(loss.x) - 2 * maths.inset) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / channels_, c = plane % channels_;
    const Measure<T> m = maths_;
    moments_.start(n, c, top + m.inset);
    for (int y = top; y < bottom; ++y) {
      const auto moments = moments_.row(y + m.inset);
      rows_.put(n, c, y, [&](int x) FR_LAMBDA { return m.value(moments(x + m.inset)); });
    }
  }

 private:
  int64_t channels_;
  const Measure<T>& maths_;
  Moments<Measure, T, kRadius> moments_;
  LossRows<T> rows_;
};

// kMaps is 3 for the gradient of x, and kMoments for both. The value costs next to nothing besides.
template <template <typename> class Measure, typename T, int kRadius, int kMaps>
class Backward {
 public:
  Backward(const FrLoss& loss, const Measure<T>& maths, RowSums& sums, OffsetWatch& watch)
      : loss_(loss),
        height_(height_of(loss.x)),
        width_(width_of(loss.x)),
        maths_(maths),
        moments_(loss, maths, watch),
        blur_(maths, height_, width_, {}),
        rows_(loss, sums, width_ - 2 * maths.inset),
        grad_x_(loss.grad_x),
        grad_y_(loss.grad_y) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / loss_.x.size[1], c = plane % loss_.x.size[1];
    moments_.start(n, c, blur_.start(top));
    has_gaps_ = false;
    const auto fill = [&](int y) { find_coefficients(n, c, y, y >= top && y < bottom); };
    for (int y = top; y < bottom; ++y) put_gradients(n, c, y, blur_.row(y, fill));
  }

 private:
  // Applies E, or with a factor of a half its inverse.
  T* scale_edges(T* row, int y, T factor) const {
    if (!maths_.reflect) return row;
    row[0] *= factor;
    if (width_ > 1) row[width_ - 1] *= factor;
    if (maths_.is_edge(y, height_)) {
      for (int x = 0; x < width_; ++x) row[x] *= factor;
    }
    return row;
  }

  // Outside a valid map they are 0.
  void find_coefficients(int64_t n, int64_t c, int y, bool owned) {
    const Measure<T> m = maths_;
    const auto moments = moments_.row(y);
    T* const to = blur_.slot(y) + m.inset;
    const int64_t pitch = blur_.pitch();
    if (y < m.inset || y >= height_ - m.inset) {
      for (int i = 0; i < kMaps; ++i) std::fill_n(blur_.slot(y) + i * pitch, width_, T(0));
      return;
    }
    const T* grad = scale_edges(rows_.upstream(n, c, y - m.inset), y, 2);
    const auto value = [&](int x) FR_LAMBDA {
      const auto found = moments(x + m.inset), maps = m.coefficients(found, load(grad + x));
      for (int i = 0; i < kMaps; ++i) store(to + i * pitch + x, maps.at[i]);
      return m.value(found);
    };
    if (rows_.put(n, c, y - m.inset, value, owned)) return;
    has_gaps_ = true;
    for (int i = 0; i < kMaps; ++i) rows_.hide(grad, to + i * pitch);
  }

  template <typename Blurred>
  FR_INLINE void put_gradients(int64_t n, int64_t c, int y, Blurred blurred) {
    const auto [s, d] = moments_.pixels(y);
    // Every window has read the row by now. A NaN that counts is in their coefficients.
    if (has_gaps_) zero_unless_finite(s, width_), zero_unless_finite(d, width_);
    T *to_x = grad_x_.begin(n, c, y), *to_y = kMaps > 3 ? grad_y_.begin(n, c, y) : nullptr;
    const Ahead next(loss_.grad_x, n, c, y + 2);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const auto maps = blurred(x);
      next.fetch(x), store(to_x + x, Measure<T>::gradient_x(maps, load(s + x), load(d + x)));
      if (kMaps > 3) store(to_y + x, Measure<T>::gradient_y(maps, load(s + x), load(d + x)));
    }
    scale_edges(to_x, y, T(0.5)), grad_x_.commit();
    if (kMaps > 3) scale_edges(to_y, y, T(0.5)), grad_y_.commit();
  }

  const FrLoss& loss_;
  int height_, width_;
  const Measure<T>& maths_;
  Moments<Measure, T, kRadius> moments_;
  RingBlur<Measure, T, kRadius, kMaps, kMaps> blur_;
  LossRows<T> rows_;
  Writer<T> grad_x_, grad_y_;
  bool has_gaps_ = false;  // whether the band has met a window that is not finite
};

template <template <typename> class Measure, typename T, int kRadius>
void run_windows(const typename Measure<T>::Args& args) {
  const FrLoss& loss = args.loss;
  const Measure<T> maths(args);
  const int map_height = height_of(loss.x) - 2 * maths.inset;
  RowSums sums(loss, map_height);
  OffsetWatch watch(loss);
  const Extent extent{loss.x.size[0] * loss.x.size[1],
                      loss.grad_x.data ? height_of(loss.x) : map_height,
                      (8 * args.window + 16) * loss.x.size[3], maths.radius};
  if (!loss.grad_x.data) {
    for_each_band<Forward<Measure, T, kRadius>>(loss.context, extent, loss, maths, sums, watch);
  } else if (loss.grad_y.data) {
    for_each_band<Backward<Measure, T, kRadius, Measure<T>::kMoments>>(loss.context, extent, loss,
                                                                       maths, sums, watch);
  } else {
    for_each_band<Backward<Measure, T, kRadius, 3>>(loss.context, extent, loss, maths, sums, watch);
  }
  sums.write_totals();
  if constexpr (sizeof(T) == 4) {
    for (int64_t n = 0; n < loss.x.size[0]; ++n) {
      if (watch.has_offset(maths, n)) run_windows<Measure, double, kAnyRadius>(one_sample(args, n));
    }
  }
}

// Both measures are symmetric, so the gradient of y alone is that of x with the two exchanged.
template <template <typename> class Measure>
void compare_windows(typename Measure<float>::Args args) {
  put_wanted_gradient_first(args.loss);
  with_working_type(args.loss.x, args.loss.y, [&](auto zero) {
    if constexpr (std::is_same_v<decltype(zero), float>) {
      if (args.window == 3) return run_windows<Measure, float, 1>(args);
      if (args.window == 5) return run_windows<Measure, float, 2>(args);
      if (args.window == 7) return run_windows<Measure, float, 3>(args);
      if (args.window == 9) return run_windows<Measure, float, 4>(args);
      if (args.window == 11) return run_windows<Measure, float, 5>(args);
    }
    run_windows<Measure, decltype(zero), kAnyRadius>(args);
  });
}

}  // namespace
}  // namespace fr
