// The quadratic B-spline whose coefficients are a grid. Past the rim it goes on in a straight line.
#pragma once

#include "common/stages.h"

namespace fr::smooth {

// The knot that is nearest to the centre of a pixel, and the weights of the knots on either side.
template <typename V>
struct Knots {
  Int<V> nearest;
  V before, after;

  FR_INLINE Knots(V pixel, float knots_per_pixel, int count) {
    const V last = broadcast<V>(float(count - 1)), place = (pixel + 0.5f) * knots_per_pixel;
    const V knot = at_most(Math<V>::floor(place), last), t = place - knot;
    const V left = 0.5f * (1 - t) * (1 - t), right = 0.5f * t * t;
    nearest = Math<V>::to_int(knot);
    before = knot == 0 ? V{} : knot == last ? left - right : left;
    after = knot == last ? V{} : knot == 0 ? right - left : right;
  }

  template <typename Value>
  FR_INLINE Value blend(Value previous, Value own, Value next) const {
    return own + before * (previous - own) + after * (next - own);
  }
};

struct SplineRows {
  Planes grid, out;
  float knots_per_pixel;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const Knots<V> knots(At::real(at.columns()), knots_per_pixel, grid.width);
    const auto taps = footprint<3>(at, grid, knots.nearest - 1, at.rows());
    for (int c = 0; c < grid.channels; ++c) {
      V three[3];
      taps.read(grid, c, 0, three);
      at.put(out, c, knots.blend(three[0], three[1], three[2]));
    }
  }
};

struct SplineColumns {
  Planes rows, out;
  float knots_per_pixel;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const Knots<float> knots(float(at.y), knots_per_pixel, rows.height);
    const int dy = knots.nearest - at.y;
    for (int c = 0; c < rows.channels; ++c) {
      at.put(out, c, knots.blend(at(rows, c, dy - 1), at(rows, c, dy), at(rows, c, dy + 1)));
    }
  }
};

// in: the grid. out: the spline, and room for planes with its width and the grid's height.
// reals: the knots per pixel, down and across.
inline void spline(const FrStages& args) {
  const Planes grid(args.in[0]), out(args.out[0]), rows(args.out[1]);
  const float down = float(args.reals[0]), across = float(args.reals[1]);
  run_stages(args, rows, [&](auto& stages) { stages.add(SplineRows{grid, rows, across}); });
  run_stages(args, out, [&](auto& stages) { stages.add(SplineColumns{rows, out, down}); }, 4);
}

}  // namespace fr::smooth
