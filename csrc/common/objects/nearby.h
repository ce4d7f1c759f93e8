// Finds small things that move further than their own size, which the smaller levels cannot see.
// Such a thing stands out from its ground, and the flow explains neither the place that it leaves
// nor the one that it reaches.
#pragma once

#include "common/objects/pixels.h"

namespace fr::objects {

struct WarpGrey {
  Planes grey, flow, warped;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const auto value = sampler_after(at, grey, at(flow, 0), at(flow, 1))(grey.opposite());
    at.put(warped, 0, value), at.put(warped, 1, absolute(value - at(grey)));
  }
};

// A cost here is the sum of the absolute differences over 3 by 3 pixels.
struct TrySteps {
  Planes grey, flow, warped, out;
  int radius;
  float unexplained;  // the least error, and the least contrast with the ground
  float share;        // of the pixel's own cost, which a step must stay under

  Reach reach() const { return {radius + 1, at_least(radius + 1, kGround)}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V u = at(flow, 0), v = at(flow, 1);
    const auto tries = (at(warped, 1) > unexplained) & stands_out(at, grey, unexplained);
    if (At::any(tries)) {
      V patch[9];
      FR_UNROLL_ALL for (int k = 0; k < 9; ++k) patch[k] = at(grey, 0, k / 3 - 1, k % 3 - 1);
      const auto cost = [&](int dy, int dx) FR_FORCED {
        V sums[3] = {};
        FR_UNROLL_ALL for (int k = 0; k < 9; ++k) {
          sums[k / 3] += absolute(patch[k] - at(warped, 0, dy + k / 3 - 1, dx + k % 3 - 1));
        }
        return sums[0] + sums[1] + sums[2];
      };
      V least = cost(0, 0) * share;
      Int<V> step_x{}, step_y{};
      FR_NO_UNROLL for (int dy = -radius; dy <= radius; ++dy) {
        FR_NO_UNROLL for (int dx = -radius; dx <= radius; ++dx) {
          const auto may = tries & (at(warped, 1, dy, dx) > unexplained);
          if (!At::any(may)) continue;
          const V found = cost(dy, dx);
          const auto wins = may & (found < least);
          step_x = wins ? Int<V>{} + dx : step_x, step_y = wins ? Int<V>{} + dy : step_y;
          least = wins ? found : least;
        }
      }
      // The step leads to a pixel of the warped frame, and that pixel's vector leads on.
      const auto taps = footprint<1>(at, flow, at.columns() + step_x, at.rows() + step_y);
      V further[2][1];
      taps.read(flow, 0, 0, further[0]), taps.read(flow, 1, 0, further[1]);
      u = At::real(step_x) + further[0][0], v = At::real(step_y) + further[1][0];
    }
    at.put(out, 0, u), at.put(out, 1, v);
  }
};

// in: grey, flow. out: flow. integers: radius. reals: unexplained, share.
inline void nearby(const FrStages& args) {
  const Planes grey(args.in[0]), flow(args.in[1]), out(args.out[0]);
  run_stages(args, out, [&](auto& stages) {
    const Planes warped = stages.scratch(2);
    stages.add(WarpGrey{grey, flow, warped});
    stages.add(TrySteps{grey, flow, warped, out, int(args.integers[0]), float(args.reals[0]),
                        float(args.reals[1])});
  });
}

}  // namespace fr::objects
