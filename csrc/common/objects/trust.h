// How far to trust each match of a small frame: by its round trip, those around it, and its cost.
#pragma once

#include "common/objects/costs.h"

namespace fr::objects {

struct RoundTrip {
  Cost<DescriptorCost> cost;
  Planes flow, found;  // whether it closes, its cost, and whether the pixel is usable
  float outside, miss;

  Reach reach() const { return {0, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Planes back = flow.opposite();
    const V u = at(flow, 0), v = at(flow, 1);
    const auto sample = sampler_after(at, back, u, v);
    const V x = u + sample(back, 0), y = v + sample(back, 1);
    const V closes = unit(1.5f - (x * x + y * y) * (1 / miss));
    at.put(found, 0, closes * comparable(at, flow, cost.usable, u, v));
    at.put(found, 1, cost(at, u, v, outside));
    at.put(found, 2, cost.usable.data ? at(cost.usable) : V{} + 1);
  }
};

struct Support {
  Planes found, out, weight;
  float half, costly;

  Reach reach() const { return {2, 2}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V support = quotient(box_sum<2>(at, found, 0), box_sum<2>(at, found, 2) + 0.01f);
    const V trust = at(found, 0) * unit((support - half) * 5 + 0.5f);
    at.put(out, 0, trust);
    at.put(weight, 0, trust * Math<V>::exp(box_sum<1>(at, found, 1) * (-costly / 9)));
  }
};

// After the cost's arguments. in: both flows. out: trust, and a weight. reals: outside, miss,
// half, costly.
inline void trust(const FrStages& args) {
  const Planes flow(args.in[3]), out(args.out[0]);
  const double* reals = args.reals + 3;
  const auto chain = [&](auto& stages) {
    const Planes found = stages.scratch(3);
    stages.add(RoundTrip{descriptor_cost(args), flow, found, float(reals[0]), float(reals[1])});
    stages.add(Support{found, out, Planes(args.out[1]), float(reals[2]), float(reals[3])});
  };
  run_stages(args, out, chain, 256);
}

}  // namespace fr::objects
