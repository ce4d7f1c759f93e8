// Moves the cells' equations from the flow at which they were set up to the spline of a grid.
#pragma once

#include "common/smooth/spline.h"
#include "common/smooth/sums.h"

namespace fr::smooth {

struct Misfit {
  Planes equations, flow, grid, out;
  Totals totals;
  float blank;
  bool holds_out;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const Knots<V> across(At::real(at.columns()), float(grid.width) / float(out.width), grid.width);
    const Knots<float> down(float(at.y), float(grid.height) / float(out.height), grid.height);
    const auto taps = footprint<3>(at, grid, across.nearest - 1, Int<V>{} + (down.nearest - 1));
    V change[2];
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      V rows[3], three[3];
      FR_UNROLL for (int j = 0; j < 3; ++j) {
        taps.read(grid, c, j, three);
        rows[j] = across.blend(three[0], three[1], three[2]);
      }
      change[c] = down.blend(rows[0], rows[1], rows[2]) - at(flow, c);
    }
    const V texture =
        (at(equations, kXX) + at(equations, kYY)) * (totals.scale(at.n) / (2 * blank));
    const V weight = texture * texture / (texture * texture + 1);
    const V gain =
        weight * calibration(totals(at.n, kSlope), totals(at.n, kXX) + totals(at.n, kYY));
    const V xx = gain * at(equations, kXX), xy = gain * at(equations, kXY);
    const V yy = gain * at(equations, kYY);
    const V x = weight * at(equations, kX), y = weight * at(equations, kY);
    const V new_x = x - xx * change[0] - xy * change[1],
            new_y = y - xy * change[0] - yy * change[1];
    const V seen = holds_out ? At::real((at.columns() + (at.y + at.n)) & 1) : V{} + 1;
    at.put(out, kXX, seen * xx), at.put(out, kXY, seen * xy), at.put(out, kYY, seen * yy);
    at.put(out, kX, seen * new_x), at.put(out, kY, seen * new_y);
    at.put(out, kY + 1, (seen - 1) * (change[0] * (x + new_x) + change[1] * (y + new_y)));
  }
};

// in: the equations, their totals, their flow at the cells, and the grid. out: the moved equations
// and the rise. integers: whether cells are held out. reals: the texture of a blank cell.
inline void misfit(const FrStages& args) {
  const Planes out(args.out[0]);
  const Misfit stage{Planes(args.in[0]),   Planes(args.in[2]),   Planes(args.in[3]),   out,
                     {Planes(args.in[1])}, float(args.reals[0]), args.integers[0] != 0};
  run_stages(args, out, [&](auto& stages) { stages.add(stage); });
}

}  // namespace fr::smooth
