// Finds the pixels that the other frame hides, and gives them the flow of visible pixels that are
// near and of like colour.
#pragma once

#include "common/objects/costs.h"

namespace fr::objects {

// A pixel is visible if the other direction's flow, of any size, leads back to it. If that leads
// to another pixel that ends at the same place, one of the two is hidden. Otherwise the flows may
// only be inexact, as they are on a fast thing, so the round trip may miss by more.
struct Visibility {
  static constexpr float kStriking = 0.25f;
  Planes flow, back, grey, usable;
  float loose, tolerance;

  template <typename At, typename V>
  FR_INLINE auto operator()(const At& at, V u, V v) const {
    const float across = float(back.width) / float(flow.width);
    const float down = float(back.height) / float(flow.height);
    const V x = (At::real(at.columns()) + u + 0.5f) * across - 0.5f;
    const V y = (At::real(at.rows()) + v + 0.5f) * down - 0.5f;
    const BilinearSampler<At> sample(at, back, {Int<V>{}, x}, {Int<V>{}, y});
    const V back_u = sample(back, 0) * (1 / across), back_v = sample(back, 1) * (1 / down);
    const V miss = squared(u + back_u, v + back_v);
    auto seen = miss < tolerance;
    if (At::any(miss >= tolerance)) {
      const auto rival = sampler_after(at, flow, u + back_u, v + back_v);
      const V rival_miss = squared(rival(flow, 0) + back_u, rival(flow, 1) + back_v);
      const auto is_alone = (rival_miss > tolerance) | (comparable(at, flow, Planes(), u, v) == 0);
      const V lengths = squared(u, v) + squared(back_u, back_v);
      seen = seen | (is_alone & (miss < loose * lengths + tolerance));
      // A small thing is nearly all rim, where the backward flow is a blend. It only has to match.
      const V error = sampler_after(at, grey, u, v)(grey.opposite()) - at(grey);
      seen = seen | (stands_out(at, grey, kStriking) & (absolute(error) < 0.5f * kStriking));
    }
    if (!usable.data) return seen;
    const V both = at(usable) * sampler_after(at, usable, u, v)(usable.opposite());
    return decltype(seen)(seen & (both > 0.5f));
  }

  template <typename V>
  static FR_INLINE V squared(V x, V y) {
    return x * x + y * y;
  }
};

// What gets hidden is mostly background, which mostly moves slower than what hides it. So a
// vector's weight falls with the sixth power of its speed, and with its cost.
struct Weights {
  static constexpr float kUnchecked = 8;  // the cost of a vector that leaves the frame
  Visibility is_visible;
  Cost<CensusCost> cost;
  Planes sums, visible;
  float costly;

  Reach reach() const { return {0, kGround}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V u = at(is_visible.flow, 0), v = at(is_visible.flow, 1);
    const auto seen = is_visible(at, u, v);
    const V slow = at_least(quotient(V{} + 65536, u * u + v * v + 1), V{} + 1);
    const V good = Math<V>::exp(cost(at, u, v, kUnchecked) * -costly);
    const V weight = seen ? slow * slow * slow * good : V{} + 1e-12f;
    at.put(sums, 0, weight * u), at.put(sums, 1, weight * v), at.put(sums, 2, weight);
    at.put(visible, 0, seen ? V{} + 1 : V{});
  }
};

// Adds the four neighbours at a distance, each times its likeness.
struct AddAlike {
  Planes images, from, to;
  int distance;
  float falloff;

  Reach reach() const { return {distance, distance}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V sums[] = {at(from, 0), at(from, 1), at(from, 2)};
    FR_UNROLL_ALL for (int k = 0; k < 4; ++k) {
      const int step = k % 2 ? distance : -distance, dy = k / 2 ? step : 0, dx = k / 2 ? 0 : step;
      const V unlike = contrast(at, images, dy, dx) * (falloff / float(images.channels));
      const V share = likeness(unlike) * (0.5f / float(distance));
      FR_UNROLL_ALL for (int c = 0; c < 3; ++c) sums[c] += share * at(from, c, dy, dx);
    }
    FR_UNROLL_ALL for (int c = 0; c < 3; ++c) at.put(to, c, sums[c]);
  }
};

struct TakeMean {
  Planes flow, sums, visible, out, out_visible;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    FR_UNROLL_ALL for (int c = 0; c < 2; ++c) {
      at.put(out, c, at(visible) > 0 ? at(flow, c) : quotient(at(sums, c), at(sums, 2)));
    }
    at.put(out_visible, 0, at(visible));
  }
};

struct TakeGiven {
  Visibility is_visible;
  Planes given, out, out_visible;

  Reach reach() const { return {0, kGround}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V u = at(is_visible.flow, 0), v = at(is_visible.flow, 1);
    const auto seen = is_visible(at, u, v);
    at.put(out, 0, seen ? u : at(given, 0)), at.put(out, 1, seen ? v : at(given, 1));
    at.put(out_visible, 0, seen ? V{} + 1 : V{});
  }
};

// After the cost's arguments. in: flow; the backward flows, or none if flow has both directions;
// and the flow for hidden pixels, or none. out: flow, visible. integers: the longest distance.
// reals: loose, tolerance, costly, falloff.
inline void fill(const FrStages& args) {
  const Cost<CensusCost> cost = census_cost(args);
  const Planes flow(args.in[3]), given(args.in[5]), out(args.out[0]), out_visible(args.out[1]);
  const Planes back = args.in[4].data ? Planes(args.in[4]) : flow.opposite();
  const double* reals = args.reals + 3;
  const Visibility is_visible{flow,           back, cost.texture.grey, cost.usable, float(reals[0]),
                              float(reals[1])};
  run_stages(args, out, [&](auto& stages) {
    if (given.data) return stages.add(TakeGiven{is_visible, given, out, out_visible});
    const Planes sums[] = {stages.scratch(3), stages.scratch(3)}, visible = stages.scratch(1);
    stages.add(Weights{is_visible, cost, sums[0], visible, float(reals[2])});
    int now = 0;
    for (int distance = 1; distance <= args.integers[0]; distance *= 2, now = 1 - now) {
      stages.add(AddAlike{cost.colour.images, sums[now], sums[1 - now], distance, float(reals[3])});
    }
    stages.add(TakeMean{flow, sums[now], visible, out, out_visible});
  });
}

}  // namespace fr::objects
