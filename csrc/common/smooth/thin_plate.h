// Chebyshev's iteration for a flow that meets its normal equations and bends little.
#pragma once

#include "common/stages.h"

namespace fr::smooth {

// Half the gradient of the sum of squared second differences. Each difference counts only where it
// lies within the grid, so an affine flow costs nothing, even at the rim.
template <typename At>
FR_INLINE typename At::Value bending(const At& at, const Planes& w, int c) {
  using V = typename At::Value;
  V across[3], sum{};
  FR_UNROLL for (int k = -1; k <= 1; ++k) {
    const V own = at(w, c, k, 0), beside = at(w, c, 0, k);
    const V down = (at(w, c, k - 1, 0) - own) + (at(w, c, k + 1, 0) - own);
    const V along = (at(w, c, 0, k - 1) - beside) + (at(w, c, 0, k + 1) - beside);
    const auto column = at.columns() + k;
    const float share = k ? 1.f : -2.f;
    if (at.y + k > 0 && at.y + k < w.height - 1) sum += share * down;
    sum += share * ((column > 0) & (column < w.width - 1) ? along : V{});
    across[k + 1] = (at(w, c, k, -1) - own) + (at(w, c, k, 1) - own);
  }
  // For the mixed difference, reads that repeat the border leave out what lies past it.
  return sum + 2 * ((across[0] - across[1]) + (across[2] - across[1]));
}

struct ChebyshevStep {
  Planes equations, scale, start, previous, current, next;
  float stiffness, momentum, rate;

  Reach reach() const { return {2, 2}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const float s = *scale.plane(at.n, 0), most = 64 * stiffness;  // bending's largest eigenvalue
    const V xx = s * at(equations, 0), xy = s * at(equations, 1), yy = s * at(equations, 2);
    const V u = at(current, 0), v = at(current, 1), du = u - at(start, 0), dv = v - at(start, 1);
    const V ru = s * at(equations, 3) - xx * du - xy * dv - stiffness * bending(at, current, 0);
    const V rv = s * at(equations, 4) - xy * du - yy * dv - stiffness * bending(at, current, 1);
    const V gain = rate / (at_least(xx * yy - xy * xy, V{}) + most * (xx + yy + most));
    const V new_u = u + (momentum * (u - at(previous, 0)) + gain * ((yy + most) * ru - xy * rv));
    const V new_v = v + (momentum * (v - at(previous, 1)) + gain * ((xx + most) * rv - xy * ru));
    at.put(next, 0, new_u), at.put(next, 1, new_v);
  }
};

// in: the equations, a factor on them for each sample, and the flow at which they were set up.
// out: the flow. integers: the steps. reals: the stiffness, and the least eigenvalue to aim at.
inline void thin_plate(const FrStages& args) {
  const Planes equations(args.in[0]), scale(args.in[1]), start(args.in[2]), out(args.out[0]);
  const int steps = int(args.integers[0]);
  const double centre = (1 + args.reals[1]) / 2, radius = (1 - args.reals[1]) / 2;
  run_stages(args, out, [&](auto& stages) {
    const Planes iterates[] = {stages.scratch(2), stages.scratch(2)};
    Planes previous = start, current = start;
    double rate = 1 / centre;
    for (int step = 0; step < steps; ++step) {
      if (step) rate = 1 / (centre - radius * radius * rate / (step == 1 ? 2 : 4));
      const Planes next = step == steps - 1 ? out : iterates[step % 2];
      stages.add(ChebyshevStep{equations, scale, start, previous, current, next,
                               float(args.reals[0]), float(rate * centre - 1), float(rate)});
      previous = current, current = next;
    }
  });
}

}  // namespace fr::smooth
