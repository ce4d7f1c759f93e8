// What a flow leaves unexplained, in cells of 4x4 pixels. _kernels/uncertainty/residuals.py
// describes the sums.
#pragma once

#include "common/stages.h"

namespace fr::uncertainty {

constexpr int kCell = 4;
constexpr float kRounding = 1e-7f, kWhite = 0.28f;

enum Channel {
  kShare,
  kResidual,
  kSlopeX,
  kSlopeY,
  kSquare,
  kXX,
  kXY,
  kYY,
  kPullX,
  kPullY,
  kClash,
  kSums,
  kCellSquare = kSums,
  kU,
  kV,
};

// 0 up to `low`, and 1 from `high` on.
template <typename V>
FR_INLINE V ramp(V value, float low, float high) {
  return clamp((value - low) * (1 / (high - low)), V{}, broadcast<V>(1.0f));
}

template <typename V>
FR_INLINE V squared(V x, V y) {
  return x * x + y * y;
}

// The mean of 3x3 cells that lie `step` apart. Beyond the frame they are 0.
template <typename At, typename V = typename At::Value>
FR_INLINE V pooled(const At& at, const Planes& p, int c, int step) {
  V left{}, middle{}, right{};
  FR_UNROLL for (int j = -1; j <= 1; ++j) {
    const int dy = j * step;
    if (at.y + dy < 0 || at.y + dy >= p.height) continue;
    left += at(p, c, dy, -step), middle += at(p, c, dy), right += at(p, c, dy, step);
  }
  const Int<V> x = at.columns();
  return ((x >= step ? left : V{}) + middle + (x < p.width - step ? right : V{})) * (1.0f / 9);
}

// The same mean, for which the border's cells repeat beyond the frame.
template <typename At, typename V = typename At::Value>
FR_INLINE V smoothed(const At& at, const Planes& p, int c, int step) {
  V sum{};
  FR_UNROLL for (int j = -1; j <= 1; ++j) {
    FR_UNROLL for (int k = -1; k <= 1; ++k) sum += at(p, c, j * step, k * step);
  }
  return sum * (1.0f / 9);
}

// Leaves a structure tensor no negative eigenvalue.
template <typename V>
FR_INLINE void make_definite(V& xx, V& xy, V& yy) {
  xx = at_least(xx, V{}), yy = at_least(yy, V{});
  const V most = Math<V>::sqrt(xx * yy);
  xy = clamp(xy, -most, most);
}

// The sums of a window about its own means, so that a change of brightness counts for nothing.
template <typename V>
struct Window {
  V share, square, xx, xy, yy, pull_x, pull_y, clash;

  // From sums that are about their means already, in the order above, and without the share.
  FR_INLINE explicit Window(const V* sums)
      : share{},
        square(sums[0]),
        xx(sums[1]),
        xy(sums[2]),
        yy(sums[3]),
        pull_x(sums[4]),
        pull_y(sums[5]),
        clash(sums[6]) {}

  template <typename At>
  FR_INLINE Window(const At& at, const Planes& p) {
    V sums[kSums];
    FR_UNROLL for (int c = 0; c < kSums; ++c) sums[c] = at(p, c);
    share = sums[kShare], clash = sums[kClash];
    const V inverse = 1 / (share + 1e-6f), residual = sums[kResidual] * inverse;
    const V x = sums[kSlopeX], y = sums[kSlopeY];
    square = at_least(sums[kSquare] - sums[kResidual] * residual, V{});
    xx = sums[kXX] - x * x * inverse, xy = sums[kXY] - x * y * inverse;
    yy = sums[kYY] - y * y * inverse;
    pull_x = sums[kPullX] - x * residual, pull_y = sums[kPullY] - y * residual;
  }
};

// Component c of an affine motion at a place, in pixels of a frame of this size.
template <typename V>
FR_INLINE V affine_motion(const Planes& affine, int n, int c, V x, V y, int height, int width) {
  const V across = (x + 0.5f) * (2 / float(width)) - 1, down = (y + 0.5f) * (2 / float(height)) - 1;
  return *affine.plane(n, 3 * c) + *affine.plane(n, 3 * c + 1) * across +
         *affine.plane(n, 3 * c + 2) * down;
}

// One of `side` by `side` places that are spread evenly over the planes.
FR_INLINE OnePixel on_grid(int n, int index, int side, const Planes& p) {
  const int y = int((2 * (index / side) + 1) * int64_t(p.height) / (2 * side));
  return {n, y, int((2 * (index % side) + 1) * int64_t(p.width) / (2 * side))};
}

// The place of a cell's centre, in pixels.
template <typename V>
FR_INLINE V centre_of(V cell) {
  return float(kCell) * cell + 1.5f;
}

// Reads planes of cells at a pixel, bilinearly. All pixels of a vector lie between a few cells.
template <typename At, typename V = typename At::Value>
struct CellReader {
  static constexpr int kTaps = int(sizeof(V) / sizeof(float)) / kCell + 2;
  const Planes& cells;
  int n, top, columns[kTaps];
  float down;
  V weights[kTaps];

  FR_INLINE CellReader(const At& at, const Planes& planes) : cells(planes), n(at.n) {
    const int left = (at.x + 2) / kCell - 1;
    top = (at.y + 2) / kCell - 1, down = (float(at.y - kCell * top) - 1.5f) * 0.25f;
    const V across = (At::real(at.columns() - kCell * left) - 1.5f) * 0.25f;
    FR_UNROLL for (int k = 0; k < kTaps; ++k) {
      columns[k] = clamp(left + k, 0, cells.width - 1);
      weights[k] = at_least(1 - Math<V>::abs(across - float(k)), V{});
    }
  }

  FR_INLINE V operator()(int c) const {
    const float *upper = cells.row(n, c, top), *lower = cells.row(n, c, top + 1);
    V sum{};
    FR_UNROLL for (int k = 0; k < kTaps; ++k) {
      sum += weights[k] * between(upper[columns[k]], lower[columns[k]], down);
    }
    return sum;
  }
};

// The cubic B-spline's weights of four neighbouring pixels, and their derivatives.
template <typename V>
struct Spline {
  V weights[4], slopes[4];

  FR_INLINE explicit Spline(V t) {
    const V s = 1 - t;
    weights[0] = s * s * s * (1.0f / 6), weights[1] = 2.0f / 3 + t * t * (0.5f * t - 1);
    weights[3] = t * t * t * (1.0f / 6), weights[2] = 2.0f / 3 + s * s * (0.5f * s - 1);
    slopes[0] = -0.5f * s * s, slopes[1] = t * (1.5f * t - 2);
    slopes[3] = 0.5f * t * t, slopes[2] = s * (2 - 1.5f * s);
  }
};

// A frame's value at one place, and its gradient.
template <typename V>
struct Sample {
  V value{}, x{}, y{};

  // Adds row j of the 4x4 pixels around the place.
  template <typename W>
  FR_INLINE void add(int j, const V* row, const Spline<W>& across, const Spline<W>& down) {
    const V level = dot(across.weights, row);
    value += down.weights[j] * level, y += down.slopes[j] * level;
    x += down.weights[j] * dot(across.slopes, row);
  }

 private:
  template <typename W>
  static FR_INLINE V dot(const W* a, const V* b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
  }
};

// Reads a frame at the place that is (u, v) from a pixel. W is float where all lanes share (u, v).
template <typename At, typename W, typename V = typename At::Value>
struct Reader {
  Landing<W> column, row;
  Spline<W> across, down;
  typename At::template Footprint<4> taps;

  FR_INLINE Reader(const Planes& p, int frame, Int<V> left, Int<V> top, W u, W v)
      : column(Int<W>{}, u),
        row(Int<W>{}, v),
        across(column.fraction),
        down(row.fraction),
        taps(frame, p, left + column.pixel - 1, top + row.pixel - 1) {}

  FR_INLINE Sample<V> operator()(const Planes& p) const {
    Sample<V> sample;
    FR_UNROLL for (int j = 0; j < 4; ++j) {
      V pixels[4];
      taps.read(p, 0, j, pixels), sample.add(j, pixels, across, down);
    }
    return sample;
  }
};

struct CellSums {
  Planes greys, known, motion, light, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const float gain = light.data ? *light.plane(at.n, 0) : 1;
    V sums[kSums] = {}, mean_u{}, mean_v{};
    FR_NO_UNROLL for (int block = 0; block < 4; ++block) {
      const Int<V> left = at.columns() * kCell + block % 2 * 2;
      const Int<V> top = at.rows() * kCell + block / 2 * 2;
      const V column = At::real(left) + 0.5f, row = At::real(top) + 0.5f;
      V u, v;
      if (motion.channels == 6) {
        u = affine_motion(motion, at.n, 0, column, row, greys.height, greys.width);
        v = affine_motion(motion, at.n, 1, column, row, greys.height, greys.width);
      } else {
        const auto taps = footprint<2>(at, motion, left, top);
        u = mean_of<V>(taps, 0), v = mean_of<V>(taps, 1);
      }
      mean_u += 0.25f * u, mean_v += 0.25f * v;
      const Reader<At, float> first(greys, at.n, left, top, 0.5f, 0.5f);
      const Reader<At, V> second(greys, at.n + motion.samples, left, top, u + 0.5f, v + 0.5f);
      const Sample<V> a = first(greys), dim = second(greys);
      const Sample<V> b{gain * dim.value, gain * dim.x, gain * dim.y};
      V weight = 0.25f * inside(column, row) * inside(column + u, row + v);
      if (known.data)
        weight *= ramp(first(known).value, 0.9f, 1) * ramp(second(known).value, 0.9f, 1);
      const V residual = b.value - a.value, weighed = weight * residual;
      const V x = 0.5f * (a.x + b.x), y = 0.5f * (a.y + b.y);
      sums[kShare] += weight, sums[kResidual] += weighed, sums[kSquare] += weighed * residual;
      sums[kSlopeX] += weight * x, sums[kSlopeY] += weight * y;
      sums[kXX] += weight * a.x * b.x, sums[kYY] += weight * a.y * b.y;
      sums[kXY] += 0.5f * weight * (a.x * b.y + a.y * b.x);
      sums[kPullX] += weighed * x, sums[kPullY] += weighed * y;
      sums[kClash] += weight * squared(b.x - a.x, b.y - a.y);
    }
    FR_UNROLL for (int c = 0; c < kSums; ++c) at.put(out, c, sums[c]);
    at.put(out, kSums, mean_u), at.put(out, kSums + 1, mean_v);
  }

 private:
  template <typename V>
  FR_INLINE V inside(V x, V y) const {
    const V to_side = at_most(x, float(greys.width - 1) - x);
    return ramp(at_most(to_side, at_most(y, float(greys.height - 1) - y)), 0, 0.5f);
  }

  template <typename V, typename Taps>
  FR_INLINE V mean_of(const Taps& taps, int c) const {
    V upper[2], lower[2];
    taps.read(motion, c, 0, upper), taps.read(motion, c, 1, lower);
    return 0.25f * ((upper[0] + upper[1]) + (lower[0] + lower[1]));
  }
};

struct WindowSums {
  Planes cells, out;

  Reach reach() const { return {1, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    FR_NO_UNROLL for (int c = 0; c < kSums; ++c) at.put(out, c, pooled(at, cells, c, 1));
    at.put(out, kCellSquare, at(cells, kSquare));
    at.put(out, kU, at(cells, kSums)), at.put(out, kV, at(cells, kSums + 1));
  }
};

// in: greys, known, motion, light. out: the sums.
inline void residuals(const FrStages& args) {
  const Planes greys(args.in[0]), known(args.in[1]), motion(args.in[2]), out(args.out[0]);
  const auto chain = [&](auto& stages) {
    const Planes cells = stages.scratch(kSums + 2);
    stages.add(CellSums{greys, known, motion, Planes(args.in[3]), cells});
    stages.add(WindowSums{cells, out});
  };
  run_stages(args, out, chain, 512);
}

}  // namespace fr::uncertainty
