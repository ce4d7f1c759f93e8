// SSIM a row at a time: each blur runs down a ring of recent rows, then along the result.
#include "common/ssim.h"

#include "cpu/loss.h"
#include "cpu/parallel.h"
#include "cpu/ssim_offset.h"

namespace fr {
namespace {

// Each usual window, from 3 to 11, gets unrolled code in float32. This radius serves the rest.
constexpr int kAnyRadius = -1;

// Rows that are blurred down at once. The ring outgrows the first-level cache, so they share loads.
constexpr int kBatch = 4;

// at(k) gives the value k pixels from the centre.
template <typename T, typename At>
FR_INLINE auto blur(const T* taps, int radius, At at) {
  auto sum = Math<Vec<T>>::product(broadcast<Vec<T>>(taps[0]), at(0));
#pragma GCC unroll 7
  for (int k = 1; k <= radius; ++k) sum += taps[k] * (at(-k) + at(k));
  return sum;
}

// Blurs kOut maps: the kIn of which it holds rows, and then their squares.
template <typename T, int kRadius, int kIn, int kOut>
class RingBlur {
  using V = Vec<T>;

 public:
  // Zero padding stands for `outside` in the first map, and for 0 in the others.
  RingBlur(const Ssim<T>& maths, int height, int width, T outside)
      : maths_(maths),
        height_(height),
        width_(width),
        depth_(2 * (maths.radius + kBatch)),
        ring_(kIn * (depth_ + 1), width, kLanes<T>),
        columns_(kOut * kBatch, width, maths.radius + 2 * kLanes<T>) {
    ring_.fill(kIn * depth_, outside);
    for (int m = 0; m < kOut; m += kIn) {
      const V pad = broadcast<V>(m ? outside * outside : outside);
      outside_[m] = blur(maths.taps, radius(), [&](int) { return pad; })[0];
    }
  }

  // Row y of the first map. That of each other lies one pitch further.
  T* slot(int y) const { return ring_[y % depth_ * kIn]; }
  int64_t pitch() const { return ring_.pitch(); }

  void start(int y) { first_ = y - kBatch, next_ = at_least(y - radius(), 0); }

  // Gives at(x), the blurred maps of row y. Calls fill(row) for each row that it lacks.
  template <typename Fill>
  FR_INLINE auto row(int y, Fill fill) {
    if (y >= first_ + kBatch) {
      for (first_ = y; next_ < at_most(y + kBatch + radius(), height_); ++next_) fill(next_);
      blur_down();
    }
    const T* first = columns_[(y - first_) * kOut];
    return [first, step = columns_.pitch(), m = maths_, r = radius()](int x) FR_LAMBDA {
      Maps<V> maps{};
#pragma GCC unroll 4
      for (int i = 0; i < kOut; ++i) {
        maps.at[i] = blur(m.taps, kRadius == kAnyRadius ? r : kRadius,
                          [&](int k) FR_LAMBDA { return load_near(first + i * step + x, k); });
      }
      return maps;
    };
  }

 private:
  static constexpr int kMostRows =
      (kRadius == kAnyRadius ? FR_MAX_WINDOW - 1 : 2 * kRadius) + kBatch;

  FR_INLINE int radius() const { return kRadius == kAnyRadius ? maths_.radius : kRadius; }

  void blur_down() {
    const Ssim<T> m = maths_;
    const int r = radius(), count = 2 * r + kBatch, width = width_;
    const T* rows[kMostRows] = {};
    for (int k = 0; k < count; ++k) {
      const int source = m.source(first_ - r + k, height_);
      rows[k] = source < 0 ? ring_[kIn * depth_] : slot(source);
    }
    T* const to = columns_[0];
    const int64_t step = columns_.pitch();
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
            const V sum = blur(m.taps, r, [&](int k) FR_LAMBDA { return values[i + r + k]; });
            store(to + (i * kOut + power * kIn + in) * step + x, sum);
          }
        }
      }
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

  const Ssim<T>& maths_;
  int height_, width_, depth_;
  Rows<T> ring_;  // and a last row of padding
  Rows<T> columns_;
  T outside_[kOut] = {};
  int first_ = 0, next_ = 0;  // the row with which the batch starts; the row that the ring lacks
};

// The windowed moments of one plane's rows, from the top down.
template <typename T, int kRadius>
class Moments {
 public:
  Moments(const FrLoss& loss, const Ssim<T>& maths, OffsetWatch& watch)
      : loss_(loss),
        maths_(maths),
        watch_(watch),
        width_(width_of(loss.x)),
        x_(loss.x, width_),
        y_(loss.y, width_),
        blur_(maths, height_of(loss.x), width_, -maths.centre) {}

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

  // s - centre, and d, of a row that the ring still holds.
  std::pair<T*, T*> pixels(int y) const { return {blur_.slot(y), blur_.slot(y) + blur_.pitch()}; }

 private:
  void stage(int y) {
    const T *a = x_.row(n_, c_, y), *b = y_.row(n_, c_, y);
    T *const s = blur_.slot(y), *const d = s + blur_.pitch();
    const T centre = maths_.centre;
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const Vec<T> first = load(a + x), second = load(b + x);
      store(s + x, first + second - centre), store(d + x, first - second);
    }
    if constexpr (sizeof(T) == 4) watch_.glance(maths_, n_, y, s, d);
  }

  const FrLoss& loss_;
  const Ssim<T>& maths_;
  OffsetWatch& watch_;
  int width_;
  Reader<T> x_, y_;
  RingBlur<T, kRadius, 2, 4> blur_;
  int64_t n_ = 0, c_ = 0;
};

template <typename T, int kRadius>
class Forward {
 public:
  Forward(const FrLoss& loss, const Ssim<T>& maths, RowSums& sums, OffsetWatch& watch)
      : channels_(loss.x.size[1]),
        maths_(maths),
        moments_(loss, maths, watch),
        rows_(loss, sums, width_of(loss.x) - 2 * maths.inset) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / channels_, c = plane % channels_;
    const Ssim<T> m = maths_;
    moments_.start(n, c, top + m.inset);
    for (int y = top; y < bottom; ++y) {
      const auto moments = moments_.row(y + m.inset);
      rows_.put(n, c, y, [&](int x) FR_LAMBDA { return m.value(moments(x + m.inset)); });
    }
  }

 private:
  int64_t channels_;
  const Ssim<T>& maths_;
  Moments<T, kRadius> moments_;
  LossRows<T> rows_;
};

// kMaps is 3 for the gradient of x, and 4 for both. The value costs next to nothing besides.
template <typename T, int kRadius, int kMaps>
class Backward {
 public:
  Backward(const FrLoss& loss, const Ssim<T>& maths, RowSums& sums, OffsetWatch& watch)
      : loss_(loss),
        height_(height_of(loss.x)),
        width_(width_of(loss.x)),
        maths_(maths),
        moments_(loss, maths, watch),
        blur_(maths, height_, width_, 0),
        rows_(loss, sums, width_ - 2 * maths.inset),
        grad_x_(loss.grad_x),
        grad_y_(loss.grad_y) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / loss_.x.size[1], c = plane % loss_.x.size[1];
    moments_.start(n, c, at_least(top - maths_.radius, 0));
    blur_.start(top);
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
    const Ssim<T> m = maths_;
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
    T *to_x = grad_x_.begin(n, c, y), *to_y = kMaps == 4 ? grad_y_.begin(n, c, y) : nullptr;
    const Ahead next(loss_.grad_x, n, c, y + 2);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const auto maps = blurred(x);
      next.fetch(x), store(to_x + x, Ssim<T>::gradient_x(maps, load(s + x), load(d + x)));
      if (kMaps == 4) store(to_y + x, Ssim<T>::gradient_y(maps, load(s + x), load(d + x)));
    }
    scale_edges(to_x, y, T(0.5)), grad_x_.commit();
    if (kMaps == 4) scale_edges(to_y, y, T(0.5)), grad_y_.commit();
  }

  const FrLoss& loss_;
  int height_, width_;
  const Ssim<T>& maths_;
  Moments<T, kRadius> moments_;
  RingBlur<T, kRadius, kMaps, kMaps> blur_;
  LossRows<T> rows_;
  Writer<T> grad_x_, grad_y_;
  bool has_gaps_ = false;  // whether the band has met a window that is not finite
};

template <typename T, int kRadius>
void run(const FrSsim& args) {
  const FrLoss& loss = args.loss;
  const Ssim<T> maths(args);
  const int map_height = height_of(loss.x) - 2 * maths.inset;
  RowSums sums(loss, map_height);
  OffsetWatch watch(loss);
  const Extent extent{loss.x.size[0] * loss.x.size[1],
                      loss.grad_x.data ? height_of(loss.x) : map_height,
                      (8 * args.window + 16) * loss.x.size[3], maths.radius};
  if (!loss.grad_x.data) {
    for_each_band<Forward<T, kRadius>>(loss.context, extent, loss, maths, sums, watch);
  } else if (loss.grad_y.data) {
    for_each_band<Backward<T, kRadius, 4>>(loss.context, extent, loss, maths, sums, watch);
  } else {
    for_each_band<Backward<T, kRadius, 3>>(loss.context, extent, loss, maths, sums, watch);
  }
  sums.write_totals();
  if constexpr (sizeof(T) == 4) {
    for (int64_t n = 0; n < loss.x.size[0]; ++n) {
      if (watch.has_offset(maths, n)) run<double, kAnyRadius>(one_sample(args, n));
    }
  }
}

void ssim(FrSsim args) {
  put_wanted_gradient_first(args.loss);
  with_working_type(args.loss.x, args.loss.y, [&](auto zero) {
    if constexpr (std::is_same_v<decltype(zero), float>) {
      if (args.window == 3) return run<float, 1>(args);
      if (args.window == 5) return run<float, 2>(args);
      if (args.window == 7) return run<float, 3>(args);
      if (args.window == 9) return run<float, 4>(args);
      if (args.window == 11) return run<float, 5>(args);
    }
    run<decltype(zero), kAnyRadius>(args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_ssim(const FrSsim* args, int size) { return fr::enter(args, size, fr::ssim); }
