// Chebyshev's iteration for a flow that meets its normal equations and bends little.
#pragma once

#include "common/smooth/sums.h"

namespace fr::smooth {

// What the steps read at each knot, after the five equations: the inverse of the preconditioner,
// and the stiffness of each second difference. The mixed one lies below and to the right.
enum { kInverseXX = kY + 1, kInverseXY, kInverseYY, kAlong, kUpright, kMixed, kCoefficients };

struct SetUpPlate {
  Planes equations, bends, total_bends, out;
  Totals totals;
  float stiffness, floor;
  bool calibrates;

  Reach reach() const { return {0, 1}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    V own = V{} + stiffness, corner = own, stiffest = own;
    if (bends.data) {
      const float mean = *total_bends.plane(at.n, 0) / (float(bends.height) * float(bends.width));
      corner = stiffest = V{};
      FR_UNROLL for (int k = 0; k < 9; ++k) {
        const int dy = k / 3 - 1, dx = k % 3 - 1;
        const V share = (at(bends, 0, dy, dx) + 1e-12f) / (mean + 1e-12f);
        const V each = stiffness * (1 + floor) / (share + floor);
        stiffest = at_least(stiffest, each);
        if (dy >= 0 && dx >= 0) corner += 0.25f * each;
        if (dy == 0 && dx == 0) own = each;
      }
    }
    const float scale = totals.scale(at.n);
    V gain = V{} + scale;
    if (calibrates)
      gain *= calibration(at(equations, kSlope), at(equations, kXX) + at(equations, kYY));
    const V xx = gain * at(equations, kXX), xy = gain * at(equations, kXY);
    const V yy = gain * at(equations, kYY), most = 64 * stiffest;  // bounds the bending term
    const V inverse = 1 / (at_least(xx * yy - xy * xy, V{}) + most * (xx + yy + most));
    at.put(out, kXX, xx), at.put(out, kXY, xy), at.put(out, kYY, yy);
    at.put(out, kX, scale * at(equations, kX)), at.put(out, kY, scale * at(equations, kY));
    at.put(out, kInverseXX, inverse * (yy + most)), at.put(out, kInverseXY, -inverse * xy);
    at.put(out, kInverseYY, inverse * (xx + most));
    // A difference counts only within the grid, so an affine flow costs nothing even at the rim.
    at.put(out, kAlong, (at.columns() > 0) & (at.columns() < out.width - 1) ? own : V{});
    at.put(out, kUpright, at.y > 0 && at.y < out.height - 1 ? own : V{});
    at.put(out, kMixed, 2 * corner);
  }
};

struct ChebyshevStep {
  Planes plate, start, previous, current, next;
  float momentum, rate;

  Reach reach() const { return {2, 2}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const V u = at(current, 0), v = at(current, 1), du = u - at(start, 0), dv = v - at(start, 1);
    const V ru = at(plate, kX) - at(plate, kXX) * du - at(plate, kXY) * dv - bending(at, 0);
    const V rv = at(plate, kY) - at(plate, kXY) * du - at(plate, kYY) * dv - bending(at, 1);
    const V step_u = at(plate, kInverseXX) * ru + at(plate, kInverseXY) * rv;
    const V step_v = at(plate, kInverseXY) * ru + at(plate, kInverseYY) * rv;
    const V new_u = u + (momentum * (u - at(previous, 0)) + rate * step_u);
    const V new_v = v + (momentum * (v - at(previous, 1)) + rate * step_v);
    at.put(next, 0, new_u), at.put(next, 1, new_v);
  }

  // Half the gradient of the weighted squares of the second differences. Reads that repeat the
  // border make a mixed difference 0 there.
  template <typename At>
  FR_INLINE typename At::Value bending(const At& at, int c) const {
    using V = typename At::Value;
    V left[3], right[3], sum{};
    FR_UNROLL for (int k = -1; k <= 1; ++k) {
      const V own = at(current, c, k, 0), beside = at(current, c, 0, k);
      const V down = (at(current, c, k - 1, 0) - own) + (at(current, c, k + 1, 0) - own);
      const V along = (at(current, c, 0, k - 1) - beside) + (at(current, c, 0, k + 1) - beside);
      sum +=
          (k ? 1.f : -2.f) * (at(plate, kUpright, k, 0) * down + at(plate, kAlong, 0, k) * along);
      left[k + 1] = at(current, c, k, -1) - own, right[k + 1] = at(current, c, k, 1) - own;
    }
    FR_UNROLL for (int k = 0; k <= 2; k += 2) {
      sum += at(plate, kMixed, k / 2 - 1, -1) * (left[k] - left[1]);
      sum += at(plate, kMixed, k / 2 - 1, 0) * (right[k] - right[1]);
    }
    return sum;
  }
};

// in: the equations, the cells' totals, the flow at which they were set up, and the bends with
// their total or none. out: the flow. integers: the steps, and whether to calibrate the equations.
// reals: the stiffness, the least eigenvalue to aim at, and the floor under the bends.
inline void thin_plate(const FrStages& args) {
  const Planes equations(args.in[0]), start(args.in[2]), out(args.out[0]);
  const int steps = int(args.integers[0]);
  const double centre = (1 + args.reals[1]) / 2, radius = (1 - args.reals[1]) / 2;
  run_stages(args, out, [&](auto& stages) {
    const Planes plate = stages.scratch(kCoefficients);
    const Planes iterates[] = {stages.scratch(2), stages.scratch(2)};
    stages.add(SetUpPlate{equations,
                          Planes(args.in[3]),
                          Planes(args.in[4]),
                          plate,
                          {Planes(args.in[1])},
                          float(args.reals[0]),
                          float(args.reals[2]),
                          args.integers[1] != 0});
    Planes previous = start, current = start;
    double rate = 1 / centre;
    for (int step = 0; step < steps; ++step) {
      if (step) rate = 1 / (centre - radius * radius * rate / (step == 1 ? 2 : 4));
      const Planes next = step == steps - 1 ? out : iterates[step % 2];
      stages.add(ChebyshevStep{plate, start, previous, current, next, float(rate * centre - 1),
                               float(rate)});
      previous = current, current = next;
    }
  });
}

}  // namespace fr::smooth
