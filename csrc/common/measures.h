// What the table of a recording adds up, for each pixel.
#pragma once

#include "common/stages.h"

namespace fr {

struct Measures {
  Planes first, second, flow, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V u = at(flow, 0), v = at(flow, 1);
    const auto warped = sampler_after(at, second, u, v);
    V miss{};
    for (int c = 0; c < first.channels; ++c) miss += Math<V>::abs(warped(second, c) - at(first, c));
    // Adding the pixel's place to the vector would round one that barely leaves the frame.
    const V x = At::real(at.columns()), y = At::real(at.rows());
    const auto across = (u >= -x) & (u <= float(flow.width - 1) - x);
    const auto counts = across & (v >= -y) & (v <= float(flow.height - 1) - y) & (miss == miss);
    at.put(out, 0, Math<V>::sqrt(u * u + v * v));
    at.put(out, 1, counts ? miss : V{});
    at.put(out, 2, counts ? broadcast<V>(float(first.channels)) : V{});
  }
};

// in: first, second, flow. out: the speed, the sum of the channels' misses, and their number.
inline void measures(const FrStages& args) {
  const Planes first(args.in[0]), second(args.in[1]), flow(args.in[2]), out(args.out[0]);
  run_stages(args, out, [&](auto& stages) { stages.add(Measures{first, second, flow, out}); });
}

}  // namespace fr
