// Variational refinement. Each warp is a Gauss-Newton step on robust terms for the steps of grey
// between neighbours, for brightness, and for the flow's total variation. Over-relaxation solves
// it.
#pragma once

#include <utility>

#include "common/objects/pixels.h"

namespace fr::objects {

// The channels of what the first stage leaves.
enum { kError, kSlopeX, kSlopeY, kMask, kWarped };
// Of the linear system: the inverse of a pixel's own matrix, and its right-hand side.
enum { kInverseXX, kInverseXY, kInverseYY, kRightX, kRightY, kSystem };

// With this parameter the cubic is exact for a parabola, so it pulls no vector aside.
constexpr float kCubic = -0.5f;
// The share of the first frame's own slope, which steadies that of the warped frame.
constexpr float kOwnSlope = 0.4f;
// A step of grey is an outlier once its squared error passes this share of its squared height.
constexpr float kOutlier = 0.2f;
// Below this, an error of brightness counts by its square.
constexpr float kFaintError = 0.005f;
// Holds a pixel that has neither data nor neighbours.
constexpr float kDamping = 0.01f;
// Reweighting and few sweeps both leave a step too short.
constexpr float kGain = 1.3f;

// The weights of a cubic convolution at the taps from one before a position to two after it.
template <typename V>
struct Cubic {
  V weights[4], slopes[4];

  FR_INLINE explicit Cubic(V t) {
    constexpr float a = kCubic;
    const V s = 1 - t, outer = a * t * s;
    weights[0] = outer * s, weights[1] = 1 + t * t * ((a + 2) * t - (a + 3));
    weights[2] = 1 + s * s * ((a + 2) * s - (a + 3)), weights[3] = outer * t;
    slopes[0] = a * s * (1 - 3 * t), slopes[1] = t * (3 * (a + 2) * t - 2 * (a + 3));
    slopes[2] = s * (2 * (a + 3) - 3 * (a + 2) * s), slopes[3] = a * t * (2 - 3 * t);
  }
};

struct Warp {
  Planes images, grey, usable, flow, visible, warped, links;
  float smoothness, edge, epsilon;

  Reach reach() const { return {0, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Planes others = grey.opposite();
    const V u = at(flow, 0), v = at(flow, 1);
    const Landing<V> x(at.columns(), u), y(at.rows(), v);
    const auto taps = footprint<4>(at, others, x.pixel - 1, y.pixel - 1);
    const Cubic<V> across(x.fraction), down(y.fraction);
    V value{}, slope_x{}, slope_y{};
    FR_UNROLL_ALL for (int j = 0; j < 4; ++j) {
      V row[4], sum{}, slope{};
      taps.read(others, 0, j, row);
      FR_UNROLL_ALL for (int i = 0; i < 4; ++i) {
        sum += across.weights[i] * row[i], slope += across.slopes[i] * row[i];
      }
      value += down.weights[j] * sum;
      slope_x += down.weights[j] * slope, slope_y += down.slopes[j] * sum;
    }
    const V own_x = 0.5f * (at(grey, 0, 0, 1) - at(grey, 0, 0, -1));
    const V own_y = 0.5f * (at(grey, 0, 1) - at(grey, 0, -1));
    at.put(warped, kError, value - at(grey));
    at.put(warped, kSlopeX, slope_x + kOwnSlope * (own_x - slope_x));
    at.put(warped, kSlopeY, slope_y + kOwnSlope * (own_y - slope_y));
    const V mask = unit(4 * comparable(at, grey, usable, u, v) - 3);
    at.put(warped, kMask, visible.data ? mask * at(visible) : mask);

    // The links to the right and down. A flow may break at an edge, and where it already does.
    FR_UNROLL_ALL for (int dy = 0; dy < 2; ++dy) {
      const int dx = 1 - dy;
      const V du = at(flow, 0, dy, dx) - u, dv = at(flow, 1, dy, dx) - v;
      const V alike = likeness(contrast(at, images, dy, dx) * (edge / float(images.channels)));
      const V link = smoothness * alike * inverse_root(du * du + dv * dv + epsilon * epsilon);
      const auto inside = (at.columns() + dx < grey.width) & (at.rows() + dy < grey.height);
      at.put(links, dy, inside ? link : V{});
    }
  }
};

struct Linearise {
  Planes grey, flow, warped, links, system, older, newer;
  float softness, brightness;

  Reach reach() const { return {1, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V error = at(warped, kError), gx = at(warped, kSlopeX), gy = at(warped, kSlopeY);
    const V first = brightness * inverse_root(error * error + kFaintError * kFaintError);
    V xx = first * gx * gx, xy = first * gx * gy, yy = first * gy * gy;
    V right_x = -first * gx * error, right_y = -first * gy * error;
    // As in the census transform, a step counts relative to its own height.
    FR_UNROLL_ALL for (int k = 0; k < 9; ++k) {
      if (k == 4) continue;
      const int dy = k / 3 - 1, dx = k % 3 - 1;
      const V step = at(grey, 0, dy, dx) - at(grey), gap = at(warped, kError, dy, dx) - error;
      const V height = softness + at_least(step * (step + gap), V{});
      const V spread = kOutlier * height + gap * gap, scale = height + 0.5f * gap * gap;
      const V weight = quotient(at(warped, kMask, dy, dx) * kOutlier * scale, spread * spread);
      const V jx = at(warped, kSlopeX, dy, dx) - gx, jy = at(warped, kSlopeY, dy, dx) - gy;
      const V wx = weight * jx, wy = weight * jy;
      xx += wx * jx, xy += wx * jy, yy += wy * jy, right_x -= wx * gap, right_y -= wy * gap;
    }
    const V mask = at(warped, kMask);
    xx *= mask, xy *= mask, yy *= mask, right_x *= mask, right_y *= mask;

    // Beyond the frame the flow repeats, so a link that leads there moves nothing.
    const V around[] = {at(links, 0), at(links, 1), at(links, 0, 0, -1), at(links, 1, -1)};
    V sum = broadcast<V>(kDamping);
    FR_UNROLL_ALL for (int k = 0; k < 4; ++k) {
      const int step = k < 2 ? 1 : -1, dy = k % 2 ? step : 0, dx = k % 2 ? 0 : step;
      right_x += around[k] * (at(flow, 0, dy, dx) - at(flow, 0));
      right_y += around[k] * (at(flow, 1, dy, dx) - at(flow, 1));
      sum += around[k];
    }
    const V determinant = at_least(xx * yy - xy * xy, V{}) + sum * (xx + yy + sum);
    const V scale = quotient(V{} + 1, determinant);
    const V inverse[] = {(yy + sum) * scale, -xy * scale, (xx + sum) * scale};
    FR_UNROLL_ALL for (int k = 0; k < 3; ++k) at.put(system, k, inverse[k]);
    at.put(system, kRightX, right_x), at.put(system, kRightY, right_y);
    at.put(older, 0, V{}), at.put(older, 1, V{});
    at.put(newer, 0, inverse[0] * right_x + inverse[1] * right_y);
    at.put(newer, 1, inverse[1] * right_x + inverse[2] * right_y);
  }
};

// Moves the older estimate past what Jacobi's method makes of the newer one. That is two
// red-black over-relaxations at once, one on each colouring of the pixels.
struct Relax {
  Planes links, system, older, newer;
  float factor;

  Reach reach() const { return {1, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V right = at(links, 0), below = at(links, 1);
    const V left = at(links, 0, 0, -1), above = at(links, 1, -1);
    V sums[2];
    FR_UNROLL_ALL for (int c = 0; c < 2; ++c) {
      sums[c] = at(system, kRightX + c) + right * at(newer, c, 0, 1) + left * at(newer, c, 0, -1) +
                (below * at(newer, c, 1) + above * at(newer, c, -1));
    }
    const V u = at(system, kInverseXX) * sums[0] + at(system, kInverseXY) * sums[1];
    const V v = at(system, kInverseXY) * sums[0] + at(system, kInverseYY) * sums[1];
    const V old_u = at(older, 0), old_v = at(older, 1);
    at.put(older, 0, old_u + factor * (u - old_u)), at.put(older, 1, old_v + factor * (v - old_v));
  }
};

// Chebyshev's factors, for errors of which one step of Jacobi's method leaves at most `slowest`.
struct Factors {
  float slowest, last = 2;

  float next() { return last = 1 / (1 - 0.25f * slowest * slowest * last); }
};

// The mean of the last two estimates holds no checkerboard.
struct Advance {
  Planes flow, older, newer, out;
  float longest;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    FR_UNROLL_ALL for (int c = 0; c < 2; ++c) move(at, c, at(older, c) + at(newer, c));
  }

  template <typename At, typename V>
  FR_INLINE void move(const At& at, int c, V sum) const {
    at.put(out, c, at(flow, c) + clamp((0.5f * kGain) * sum, V{} - longest, V{} + longest));
  }
};

// Improves the two estimates of `advance`, and then runs it. CUDA has a version with fewer
// launches.
template <typename Stages>
void solve(Stages& stages, const Planes& links, const Planes& system, Advance advance, int sweeps,
           Factors factors) {
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    stages.add(Relax{links, system, advance.older, advance.newer, factors.next()});
    std::swap(advance.older, advance.newer);
  }
  stages.add(advance);
}

// in: images, grey, usable, flow, visible. out: flow, and a spare one. integers: warps, sweeps.
// reals: smoothness, edge, the first and last epsilon, faint, brightness, slowest, longest.
inline void refine(const FrStages& args) {
  const Planes images(args.in[0]), grey(args.in[1]), usable(args.in[2]), visible(args.in[4]);
  const auto real = [&](int i) { return float(args.reals[i]); };
  const int64_t warps = args.integers[0];
  Planes flow(args.in[3]);
  for (int64_t warp = 0; warp < warps; ++warp) {
    const Planes out(args.out[(warps - 1 - warp) % 2]);
    const float late = warps > 1 ? float(warp) / float(warps - 1) : 1;
    const float epsilon = powf(real(2), 1 - late) * powf(real(3), late);
    run_stages(args, out, [&](auto& stages) {
      const Planes warped = stages.scratch(kWarped), links = stages.scratch(2);
      const Planes system = stages.scratch(kSystem);
      const Planes older = stages.scratch(2), newer = stages.scratch(2);
      stages.add(
          Warp{images, grey, usable, flow, visible, warped, links, real(0), real(1), epsilon});
      stages.add(
          Linearise{grey, flow, warped, links, system, older, newer, real(4) * real(4), real(5)});
      const Advance advance{flow, older, newer, out, real(7)};
      solve(stages, links, system, advance, int(args.integers[1]), Factors{real(6)});
    });
    flow = out;
  }
}

}  // namespace fr::objects
