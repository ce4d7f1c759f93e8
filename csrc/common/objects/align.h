// One step of inverse search: moves each vector by up to a pixel, to where its descriptors differ
// least. It is a Gauss-Newton step that takes the slopes from the frame that does not move.
#pragma once

#include "common/objects/costs.h"

namespace fr::objects {

struct Align {
  Planes features, flow, usable, out;
  float damping, gain;

  Reach reach() const { return {0, 2}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Planes others = features.opposite();
    const V u = at(flow, 0), v = at(flow, 1);
    const Patch<At> patch(at, others, u, v);
    V xx = broadcast<V>(damping), xy{}, yy = xx, along_x{}, along_y{};
    FR_NO_UNROLL for (int c = 0; c < kDirections; ++c) {
      patch.each(others, c, [&](int dy, int dx, V sample) FR_FORCED {
        const V across = at(features, c, dy, dx + 1) - at(features, c, dy, dx - 1);
        const V down = at(features, c, dy + 1, dx) - at(features, c, dy - 1, dx);
        const V error = at(features, c, dy, dx) - sample;
        xx += across * across, xy += across * down, yy += down * down;
        along_x += across * error, along_y += down * error;
      });
    }
    const V scale = quotient(gain * comparable(at, features, usable, u, v), xx * yy - xy * xy);
    const V one = broadcast<V>(1.0f);
    at.put(out, 0, u + clamp((yy * along_x - xy * along_y) * scale, -one, one));
    at.put(out, 1, v + clamp((xx * along_y - xy * along_x) * scale, -one, one));
  }
};

// in: features, flow, usable. out: flow. reals: damping, gain.
inline void align(const FrStages& args) {
  const Align stage{Planes(args.in[0]),  Planes(args.in[1]),   Planes(args.in[2]),
                    Planes(args.out[0]), float(args.reals[0]), float(args.reals[1])};
  run_stages(args, stage.out, [&](auto& stages) { stages.add(stage); }, 1024);
}

}  // namespace fr::objects
