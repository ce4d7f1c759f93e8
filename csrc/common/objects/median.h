// Removes stray vectors with medians along the columns and along the rows.
#pragma once

#include "common/objects/pixels.h"

namespace fr::objects {

// Of seven pixels that are a step apart. Those of like colour weigh more, and so do visible ones.
struct WeightedMedian {
  static constexpr int kTaps = 7, kMiddle = kTaps / 2;
  Planes images, visible, from, to;
  int dy, dx;
  float falloff, hidden;

  // The pass along the columns comes first, and so reads no scratch.
  Reach reach() const { return {0, kMiddle * dx}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V weights[kTaps] = {};
    for (int c = 0; c < images.channels; ++c) {
      FR_UNROLL_ALL for (int i = 0, k = -kMiddle; i < kTaps; ++i, ++k) {
        if (k) weights[i] += absolute(at(images, c) - at(images, c, k * dy, k * dx));
      }
    }
    FR_UNROLL_ALL for (int i = 0, k = -kMiddle; i < kTaps; ++i, ++k) {
      weights[i] = k ? likeness(weights[i] * (falloff / float(images.channels))) : V{} + 1;
      if (visible.data) weights[i] *= at_least(at(visible, 0, k * dy, k * dx), V{} + hidden);
    }
    FR_NO_UNROLL for (int c = 0; c < 2; ++c) {
      V values[kTaps];
      FR_UNROLL_ALL for (int i = 0, k = -kMiddle; i < kTaps; ++i, ++k) {
        values[i] = at(from, c, k * dy, k * dx);
      }
      // The median is the value with the least weighted distance to all others.
      V costs[kTaps] = {};
      FR_UNROLL_ALL for (int i = 0; i < kTaps; ++i) {
        FR_UNROLL_ALL for (int j = 0; j < i; ++j) {
          const V distance = absolute(values[i] - values[j]);
          costs[i] += weights[j] * distance, costs[j] += weights[i] * distance;
        }
      }
      V best = values[0], least = costs[0];
      FR_UNROLL_ALL for (int i = 1; i < kTaps; ++i) {
        best = costs[i] < least ? values[i] : best, least = at_most(least, costs[i]);
      }
      at.put(to, c, best);
    }
  }
};

// Of five neighbouring pixels. A vector that is far from it stays, since it may be a small thing.
struct Median {
  Planes from, to;
  int dy, dx;
  float farthest;

  Reach reach() const { return {2 * dy, 2 * dx}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    FR_UNROLL_ALL for (int channel = 0; channel < 2; ++channel) {
      const auto tap = [&](int k) { return at(from, channel, k * dy, k * dx); };
      const V a = tap(-2), b = tap(-1), c = tap(1), d = tap(2);
      // The least and the greatest of four values cannot be the median of five.
      const V low = at_least(at_most(a, b), at_most(c, d));
      const V high = at_most(at_least(a, b), at_least(c, d));
      const V median = clamp(tap(0), at_most(low, high), at_least(low, high));
      at.put(to, channel, absolute(median - tap(0)) < farthest ? median : tap(0));
    }
  }
};

// in: images, flow, visible or none. out: flow. integers: step, whether the plain median follows.
// reals: falloff, the weight of a hidden pixel, farthest.
inline void median(const FrStages& args) {
  const Planes images(args.in[0]), flow(args.in[1]), visible(args.in[2]), out(args.out[0]);
  const float falloff = float(args.reals[0]), hidden = float(args.reals[1]);
  const int step = int(args.integers[0]);
  const auto chain = [&](auto& stages) {
    const Planes one = stages.scratch(2), other = args.integers[1] ? stages.scratch(2) : out;
    stages.add(WeightedMedian{images, visible, flow, one, step, 0, falloff, hidden});
    stages.add(WeightedMedian{images, visible, one, other, 0, step, falloff, hidden});
    if (!args.integers[1]) return;
    stages.add(Median{other, one, 1, 0, float(args.reals[2])});
    stages.add(Median{one, out, 0, 1, float(args.reals[2])});
  };
  run_stages(args, out, chain, 128);
}

}  // namespace fr::objects
