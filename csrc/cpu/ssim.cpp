// SSIM a row at a time: each blur runs down a ring of recent rows, then along the result.
#include "common/ssim.h"

#include "cpu/loss.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

// Blurs kOut maps that are made, by `expand`, from rows of kIn maps interleaved by vector.
template <typename T, int kRadius, int kIn, int kOut>
class RingBlur {
  using V = Vec<T>;

 public:
  // `outside` is what zero padding stands for.
  RingBlur(const Ssim<T>& maths, int height, int width, Maps<T> outside)
      : maths_(maths),
        height_(height),
        width_(width),
        depth_(2 * maths.radius + 1),
        ring_(depth_ + 1, int64_t{kIn} * whole_vectors<T>(width)),
        columns_(kOut, width, maths.radius + kLanes<T>) {
    Maps<V> pad;
    for (int m = 0; m < 4; ++m) pad.at[m] = broadcast<V>(outside.at[m]);
    for (int x = 0; x < width; x += kLanes<T>) put(ring_[depth_], x, pad);
    const auto blurred = blur<kOut>(maths.taps, radius(), [&](int) { return expand(pad); });
    for (int m = 0; m < kOut; ++m) outside_.at[m] = blurred.at[m][0];
  }

  T* slot(int y) const { return ring_[y % depth_]; }

  static FR_INLINE void put(T* row, int x, const Maps<V>& maps) {
    for (int m = 0; m < kIn; ++m) store(row + kIn * x + m * kLanes<T>, maps.at[m]);
  }

  static FR_INLINE Maps<V> get(const T* row, int x) {
    Maps<V> maps{};
    for (int m = 0; m < kIn; ++m) maps.at[m] = load(row + kIn * x + m * kLanes<T>);
    return maps;
  }

  // Gives at(x), the blurred maps of row y. The ring must hold the rows within the radius.
  FR_INLINE auto row(int y) {
    blur_down(y);
    const T* first = columns_[0];
    return [first, pitch = columns_.pitch(), m = maths_, r = radius()](int x) FR_LAMBDA {
      return blur<kOut>(m.taps, kRadius == kAnyRadius ? r : kRadius, [&](int k) FR_LAMBDA {
        Maps<V> maps{};
        for (int i = 0; i < kOut; ++i) maps.at[i] = load(first + i * pitch + x + k);
        return maps;
      });
    };
  }

 private:
  FR_INLINE int radius() const { return kRadius == kAnyRadius ? maths_.radius : kRadius; }

  // Two maps stand for themselves and their squares.
  static FR_INLINE Maps<V> expand(const Maps<V>& in) {
    return kIn == 2 ? Maps<V>{{in.at[0], in.at[1], in.at[0] * in.at[0], in.at[1] * in.at[1]}} : in;
  }

  void blur_down(int y) {
    const Ssim<T> m = maths_;
    const int r = radius(), width = width_;
    const T* rows[FR_MAX_WINDOW] = {};
    for (int k = -r; k <= r; ++k) {
      const int source = m.source(y + k, height_);
      rows[r + k] = source < 0 ? ring_[depth_] : slot(source);
    }
    T* const first = columns_[0];
    const int64_t pitch = columns_.pitch();
    for (int x = 0; x < width; x += kLanes<T>) {
      const auto sums =
          blur<kOut>(m.taps, r, [&](int k) FR_LAMBDA { return expand(get(rows[r + k], x)); });
      for (int i = 0; i < kOut; ++i) store(first + i * pitch + x, sums.at[i]);
    }
    for (int k = 1; k <= r; ++k) {
      for (const int x : {-k, width - 1 + k}) {
        const int source = m.source(x, width);
        for (int i = 0; i < kOut; ++i) {
          first[i * pitch + x] = source < 0 ? outside_.at[i] : first[i * pitch + source];
        }
      }
    }
  }

  const Ssim<T>& maths_;
  int height_, width_, depth_;
  Rows<T> ring_;  // and a last row of padding
  Rows<T> columns_;
  Maps<T> outside_{};
};

// The windowed moments of one plane's rows, from the top down.
template <typename T, int kRadius>
class Moments {
 public:
  Moments(const FrLoss& loss, const Ssim<T>& maths)
      : maths_(maths),
        height_(height_of(loss.x)),
        width_(width_of(loss.x)),
        x_(loss.x, width_),
        y_(loss.y, width_),
        blur_(maths, height_, width_, {{-maths.centre}}) {}

  void start(int64_t n, int64_t c, int y) {
    n_ = n, c_ = c, next_ = at_least(y - maths_.radius, 0);
  }

  FR_INLINE auto row(int y) {
    for (; next_ < at_most(y + maths_.radius + 1, height_); ++next_) stage(next_);
    return blur_.row(y);
  }

  // Gives at(x): s - centre and d, for a row within the radius of the latest.
  FR_INLINE auto pixels(int y) const {
    return [row = blur_.slot(y)](int x) FR_LAMBDA { return Blur::get(row, x); };
  }

 private:
  using Blur = RingBlur<T, kRadius, 2, 4>;

  void stage(int y) {
    const T *a = x_.row(n_, c_, y), *b = y_.row(n_, c_, y);
    T* row = blur_.slot(y);
    const T centre = maths_.centre;
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      Blur::put(row, x, {{load(a + x) + load(b + x) - centre, load(a + x) - load(b + x)}});
    }
  }

  const Ssim<T>& maths_;
  int height_, width_;
  Reader<T> x_, y_;
  Blur blur_;
  int64_t n_ = 0, c_ = 0;
  int next_ = 0;
};

template <typename T, int kRadius>
class Forward {
 public:
  Forward(const FrLoss& loss, const Ssim<T>& maths, RowSums& sums)
      : channels_(loss.x.size[1]),
        maths_(maths),
        moments_(loss, maths),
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

// kMaps is 3 for the gradient of x, and 4 for both.
template <typename T, int kRadius, int kMaps>
class Backward {
  using Blur = RingBlur<T, kRadius, kMaps, kMaps>;

 public:
  Backward(const FrLoss& loss, const Ssim<T>& maths, RowSums& sums)
      : channels_(loss.x.size[1]),
        height_(height_of(loss.x)),
        width_(width_of(loss.x)),
        maths_(maths),
        moments_(loss, maths),
        blur_(maths, height_, width_, {}),
        rows_(loss, sums, width_ - 2 * maths.inset),
        inset_row_(1, width_),
        grad_x_(loss.grad_x),
        grad_y_(loss.grad_y) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / channels_, c = plane % channels_;
    int next = at_least(top - maths_.radius, 0);
    moments_.start(n, c, next);
    for (int y = top; y < bottom; ++y) {
      for (; next < at_most(y + maths_.radius + 1, height_); ++next) find_coefficients(n, c, next);
      put_gradients(n, c, y);
    }
  }

 private:
  // The gradient of the map, laid over row y of the image.
  const T* upstream(int64_t n, int64_t c, int y) {
    const int inset = maths_.inset;
    if (inset == 0) return scale_edges(rows_.upstream(n, c, y), y, 2);
    if (y < inset || y >= height_ - inset) {
      inset_row_.fill(0, 0);
    } else {
      std::copy_n(rows_.upstream(n, c, y - inset), width_ - 2 * inset, inset_row_[0] + inset);
    }
    return inset_row_[0];
  }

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

  void find_coefficients(int64_t n, int64_t c, int y) {
    const Ssim<T> m = maths_;
    const T* grad = upstream(n, c, y);
    const auto moments = moments_.row(y);
    T* row = blur_.slot(y);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      Blur::put(row, x, m.coefficients(moments(x), load(grad + x)));
    }
  }

  void put_gradients(int64_t n, int64_t c, int y) {
    const auto blurred = blur_.row(y);
    const auto pixels = moments_.pixels(y);
    T *to_x = grad_x_.begin(n, c, y), *to_y = kMaps == 4 ? grad_y_.begin(n, c, y) : nullptr;
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const auto maps = blurred(x), at = pixels(x);
      store(to_x + x, Ssim<T>::gradient_x(maps, at.at[0], at.at[1]));
      if (kMaps == 4) store(to_y + x, Ssim<T>::gradient_y(maps, at.at[0], at.at[1]));
    }
    scale_edges(to_x, y, T(0.5)), grad_x_.commit();
    if (kMaps == 4) scale_edges(to_y, y, T(0.5)), grad_y_.commit();
  }

  int64_t channels_;
  int height_, width_;
  const Ssim<T>& maths_;
  Moments<T, kRadius> moments_;
  Blur blur_;
  LossRows<T> rows_;
  Rows<T> inset_row_;
  Writer<T> grad_x_, grad_y_;
};

template <typename T, int kRadius>
void run(const FrSsim& args) {
  const FrLoss& loss = args.loss;
  const Ssim<T> maths(args);
  const int map_height = height_of(loss.x) - 2 * maths.inset;
  RowSums sums(loss, map_height);
  const Extent extent{loss.x.size[0] * loss.x.size[1],
                      loss.grad.data ? height_of(loss.x) : map_height,
                      (8 * args.window + 16) * loss.x.size[3], maths.radius};
  if (!loss.grad.data) {
    for_each_band<Forward<T, kRadius>>(loss.context, extent, loss, maths, sums);
  } else if (loss.grad_y.data) {
    for_each_band<Backward<T, kRadius, 4>>(loss.context, extent, loss, maths, sums);
  } else {
    for_each_band<Backward<T, kRadius, 3>>(loss.context, extent, loss, maths, sums);
  }
  sums.write_totals();
}

void ssim(FrSsim args) {
  put_wanted_gradient_first(args.loss);
  with_working_type(args.loss.x, args.loss.y, [&](auto zero) {
    if constexpr (std::is_same_v<decltype(zero), float>) {
      if (args.window == 3) return run<float, 1>(args);
      if (args.window == 11) return run<float, 5>(args);
    }
    run<decltype(zero), kAnyRadius>(args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_ssim(const FrSsim* args, int size) { return fr::enter(args, size, fr::ssim); }
