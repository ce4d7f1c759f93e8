// The normal equations of a Gauss-Newton step on the flow, summed over cells of 4x4 pixels.
#pragma once

#include "common/smooth/band_pass.h"
#include "common/smooth/sums.h"

namespace fr::smooth {

// The weights of six neighbouring coefficients of a quintic B-spline.
template <typename V>
FR_INLINE void quintic(V fraction, V (&weights)[6]) {
  FR_UNROLL for (int side = 0; side < 2; ++side) {
    const V t = side ? fraction : 1 - fraction, square = t * t;
    const V middle = 1 + t * (5 + t * (10 + t * (10 + t * (5 - 5 * t))));
    const V inner = 26 + t * (50 + t * (20 + t * (-20 + t * (-20 + 10 * t))));
    weights[side ? 5 : 0] = square * square * t * (1.f / 120);
    weights[side ? 4 : 1] = middle * (1.f / 120);
    weights[side ? 3 : 2] = inner * (1.f / 120);
  }
}

// Writes each channel of the warped second frame less the first, and then 1 where the pixel counts.
struct Residual {
  Planes first, coefficients, flow, known_first, known_second, out;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const Landing<V> x(at.columns(), at(flow, 0)), y(at.rows(), at(flow, 1));
    const auto inside = [&](Int<V> column, Int<V> row) {
      return (column > 0) & (column < first.width - 1) & (row > 0) & (row < first.height - 1);
    };
    // The end is judged by its nearest pixel, so that rounding cannot tip a flow near 0.
    const auto column = x.fraction < 0.5f ? x.pixel : x.pixel + 1;
    const auto row = y.fraction < 0.5f ? y.pixel : y.pixel + 1;
    V counts = inside(at.columns(), at.rows()) & inside(column, row) ? V{} + 1 : V{};
    if (known_first.data) {
      const V known = BilinearSampler<At>(at, known_second, x, y)(known_second);
      counts *= at(known_first) * at_least(8 * known - 7, V{});
    }
    V across[6], down[6];
    quintic(x.fraction, across), quintic(y.fraction, down);
    const auto taps = footprint<6>(at, coefficients, x.pixel - 2, y.pixel - 2);
    FR_NO_UNROLL for (int c = 0; c < first.channels; ++c) {
      V difference = -at(first, c);
      FR_UNROLL for (int j = 0; j < 6; ++j) {
        V six[6], sum{};
        taps.read(coefficients, c, j, six);
        FR_UNROLL for (int k = 0; k < 6; ++k) sum += across[k] * six[k];
        difference += down[j] * sum;
      }
      at.put(out, c, counts * difference);
    }
    at.put(out, first.channels, counts);
  }
};

struct SumRows {
  Planes in, out;

  Reach reach() const { return {0, kWindowReach}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    for (int c = 0; c < in.channels; ++c) at.put(out, c, window_sum<0, 1>(at, in, c));
  }
};

// The derivative along one direction, to fourth order.
template <int kDown, int kRight, typename At>
FR_INLINE typename At::Value derivative(const At& at, const Planes& p, int c) {
  return (2.f / 3) * (at(p, c, kDown, kRight) - at(p, c, -kDown, -kRight)) -
         (1.f / 12) * (at(p, c, 2 * kDown, 2 * kRight) - at(p, c, -2 * kDown, -2 * kRight));
}

// Takes the local mean out of the residual, and multiplies what is left with the guide's gradient.
struct Products {
  Planes residual, row_sums, guide, out;

  Reach reach() const { return {kWindowReach, 2}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const int channels = residual.channels - 1;
    const V counts = at(residual, channels);
    const V share = counts / at_least(window_sum<1, 0>(at, row_sums, channels), V{} + 1);
    V xx{}, xy{}, yy{}, x{}, y{}, slope{}, squares{};
    FR_NO_UNROLL for (int c = 0; c < channels; ++c) {
      const V r = at(residual, c) - share * window_sum<1, 0>(at, row_sums, c);
      const V gx = derivative<0, 1>(at, guide, 2 * c), gy = derivative<1, 0>(at, guide, 2 * c);
      slope += gx * (derivative<0, 1>(at, guide, 2 * c + 1) + derivative<0, 1>(at, residual, c)) +
               gy * (derivative<1, 0>(at, guide, 2 * c + 1) + derivative<1, 0>(at, residual, c));
      xx += gx * gx, xy += gx * gy, yy += gy * gy, x -= gx * r, y -= gy * r, squares += r * r;
    }
    at.put(out, kXX, counts * xx), at.put(out, kXY, counts * xy), at.put(out, kYY, counts * yy);
    at.put(out, kX, x), at.put(out, kY, y), at.put(out, kSlope, counts * slope);
    at.put(out, kSquares, squares), at.put(out, kCount, counts);
  }
};

// Gives less weight to a residual that neither the noise nor a small error of the flow explains.
struct Weigh {
  Planes products, out;
  Totals before;
  float noises, squared_error;

  Reach reach() const { return {1, 1}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    if (!before.planes.data) return at.put(out, 0, V{} + 1);
    const V gradients = blurred(at, kXX) + blurred(at, kYY);
    const V excess = blurred(at, kSquares) /
                     (noises * before.mean_square(at.n) + squared_error * gradients + 1e-12f);
    at.put(out, 0, 1 / (1 + excess * excess));
  }

  template <typename At>
  FR_INLINE typename At::Value blurred(const At& at, int c) const {
    typename At::Value rows[3];
    FR_UNROLL for (int k = -1; k <= 1; ++k) {
      rows[k + 1] = at(products, c, k, -1) + at(products, c, k, 1) + 2 * at(products, c, k, 0);
    }
    return (rows[0] + rows[2] + 2 * rows[1]) * (1.f / 16);
  }
};

// The pixel at the top left of each cell writes its sums. A cell that reaches past the frame
// repeats the border, where no pixel counts.
struct SumCells {
  Planes products, weights, out;

  Reach reach() const { return {kCell - 1, kCell - 1}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    constexpr int kWidth = sizeof(V) / sizeof(float);
    const int first_lane = -at.x & (kCell - 1);
    if (at.y % kCell || first_lane >= kWidth) return;
    V sums[kSums] = {};
    FR_NO_UNROLL for (int dy = 0; dy < kCell; ++dy) {
      FR_UNROLL for (int dx = 0; dx < kCell; ++dx) {
        const V weight = at(weights, 0, dy, dx);
        FR_UNROLL for (int c = 0; c < kSums; ++c) {
          sums[c] += c < kSquares ? weight * at(products, c, dy, dx) : at(products, c, dy, dx);
        }
      }
    }
    FR_UNROLL for (int c = 0; c < kSums; ++c) {
      float* row = out.row(at.n, c, at.y / kCell);
      if constexpr (kWidth == 1) {
        row[at.x / kCell] = sums[c];
      } else {
        for (int i = first_lane; i < kWidth; i += kCell) row[(at.x + i) / kCell] = sums[c][i];
      }
    }
  }
};

// in: the first frames, the second ones' spline coefficients, the guides from band_pass, the flows,
// the masks of the first and then the second frames or none, and the totals of the step before or
// none. out: the sums. reals: the mean squared residuals, and the flow's squared error, that halve
// a weight.
inline void normal_equations(const FrStages& args) {
  const Planes first(args.in[0]), coefficients(args.in[1]), guide(args.in[2]), flow(args.in[3]);
  const Planes known(args.in[4]), out(args.out[0]);
  const Totals before{Planes(args.in[5])};
  run_stages(args, first, [&](auto& stages) {
    const Planes residual = stages.scratch(first.channels + 1);
    const Planes row_sums = stages.scratch(first.channels + 1);
    const Planes products = stages.scratch(kSums), weights = stages.scratch(1);
    stages.add(Residual{first, coefficients, flow, known, known.opposite(), residual});
    stages.add(SumRows{residual, row_sums});
    stages.add(Products{residual, row_sums, guide, products});
    stages.add(Weigh{products, weights, before, float(args.reals[0]), float(args.reals[1])});
    stages.add(SumCells{products, weights, out});
  });
}

}  // namespace fr::smooth
