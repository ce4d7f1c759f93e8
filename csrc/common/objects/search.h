// Discrete moves, which reach the motions that a gradient cannot. In a round each pixel is offered
// the vectors of its four neighbours at some distance, or that of another flow. It takes the offer
// that lowers the cost most, if the pixels around it take the like offer too.
#pragma once

#include "common/objects/costs.h"

namespace fr::objects {

struct Round {
  Planes flow, offers;
  int distance;  // 0: one offer, from the pixel itself
  // An offer that is nearer than this to the pixel's own vector is no offer. Most are, in a smooth
  // flow, and a vector of such pixels has nothing to compute.
  float nearest;

  FR_INLINE int count() const { return distance ? 4 : 1; }

  // Sets (u, v) to offer k, and says where it is one.
  template <typename At, typename V>
  FR_INLINE auto offer(const At& at, int k, V& u, V& v) const {
    const int step = k % 2 ? distance : -distance, dy = k / 2 ? step : 0, dx = step - dy;
    u = at(offers, 0, dy, dx), v = at(offers, 1, dy, dx);
    return absolute(u - at(flow, 0)) + absolute(v - at(flow, 1)) > nearest;
  }
};

// By how much each offer raises the pixel's own cost.
template <typename Texture>
struct Weigh {
  Round round;
  Cost<Texture> cost;
  Planes changes;
  float outside, own_outside;

  Reach reach() const { return {0, at_least(round.distance, 1)}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V own{};
    // The pixel's own vector takes a turn in the loop, so that the cost is compiled only once.
    bool has_own = false;
    FR_NO_UNROLL for (int k = 0; k < round.count();) {
      V u, v;
      const auto offered = round.offer(at, k, u, v);
      if (!At::any(offered)) {
        at.put(changes, k++, V{});
        continue;
      }
      if (!has_own) u = at(round.flow, 0), v = at(round.flow, 1);
      const V found = cost(at, u, v, has_own ? outside : own_outside);
      if (has_own) {
        at.put(changes, k++, offered ? found - own : V{});
      } else {
        own = found, has_own = true;
      }
    }
  }
};

template <int kRadius>
struct Choose {
  Round round;
  Planes changes, out;
  float margin;

  Reach reach() const { return {kRadius, at_least(round.distance, kRadius)}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V best_u = at(round.flow, 0), best_v = at(round.flow, 1);
    V least = broadcast<V>(-margin * (2 * kRadius + 1) * (2 * kRadius + 1));
    FR_NO_UNROLL for (int k = 0; k < round.count(); ++k) {
      V u, v;
      const auto offered = round.offer(at, k, u, v);
      if (!At::any(offered)) continue;
      const V change = box_sum<kRadius>(at, changes, k);
      const auto wins = offered & (change < least);
      best_u = wins ? u : best_u, best_v = wins ? v : best_v, least = wins ? change : least;
    }
    at.put(out, 0, best_u), at.put(out, 1, best_v);
  }
};

// Joins the two stages by their `changes`. CUDA has a version with one launch.
template <typename Stages, typename Texture>
void add_round(Stages& stages, Weigh<Texture> weigh, Choose<Texture::kRadius> choose) {
  weigh.changes = choose.changes = stages.scratch(weigh.round.count());
  stages.add(weigh);
  stages.add(choose);
}

template <typename Texture>
void search_by(const FrStages& args, const Cost<Texture>& cost) {
  const double* reals = args.reals + 3;
  const int rounds = int(args.integers[0]);
  Planes flow(args.in[3]);
  for (int i = 0; i < rounds; ++i) {
    const Planes out(args.out[(rounds - 1 - i) % 2]);
    const int distance = int(args.integers[1 + i]);
    const Round round{flow, distance ? flow : Planes(args.in[4]), distance,
                      float(reals[0] + distance * reals[1])};
    const Weigh<Texture> weigh{round, cost, {}, float(reals[2]), float(reals[3])};
    const Choose<Texture::kRadius> choose{round, {}, out, float(reals[distance ? 4 : 5])};
    run_stages(args, out, [&](auto& stages) { add_round(stages, weigh, choose); }, 256);
    flow = out;
  }
}

// After the cost's arguments. in: flow, and the other flow. out: flow, and a spare one.
// integers: the number of rounds, and the distance of each. reals: nearest and its slope,
// outside, own_outside, and the margins for neighbours and for the other flow.
inline void search(const FrStages& args) {
  if (args.in[1].size[1] == 1) return search_by(args, census_cost(args));
  search_by(args, descriptor_cost(args));
}

}  // namespace fr::objects
