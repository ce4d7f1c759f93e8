// Fills what the next frame hides. _kernels/frame_before.py gives the reasons.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::frame_before {

using uncertainty::ramp;
using uncertainty::squared;

constexpr float kFar = 1e4f;
enum Trip { kPastU, kPastV, kMiss, kMismatch };

struct Scales {
  float source_miss, source_mismatch, past, color, speed, miss, mismatch, past_miss, scatter;
};

template <typename V>
FR_INLINE V or_zero(V x) {
  return x == x ? x : V{};
}

// The inverse of a weight that has fallen to a half at `scale`.
template <typename V>
FR_INLINE V rising(V square, float scale) {
  return 1 + square * (1 / (scale * scale));
}

template <typename V>
FR_INLINE auto is_inside(V x, V y, const Planes& frame) {
  return (x >= -0.5f) & (x <= float(frame.width) - 0.5f) & (y >= -0.5f) &
         (y <= float(frame.height) - 0.5f);
}

// The mean difference between a pixel's channels and those of the second frame where (u, v) ends.
template <typename At, typename V>
FR_INLINE V mismatch_of(const At& at, const Planes& images, V u, V v) {
  const auto sampler = sampler_after(at, images, u, v);
  V sum{};
  FR_NO_UNROLL for (int c = 0; c < images.channels; ++c) {
    sum += Math<V>::abs(sampler(images.opposite(), c) - at(images, c));
  }
  return sum / float(images.channels);
}

struct RoundTrips {
  Planes images, flow, backward, past, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V given_u = at(flow, 0), given_v = at(flow, 1), u = or_zero(given_u),
            v = or_zero(given_v);
    const V x = At::real(at.columns()), y = At::real(at.rows());
    V found[2];
    read(at, past, x, y, found);
    at.put(out, kPastU, found[0]), at.put(out, kPastV, found[1]);
    read(at, backward, x + u, y + v, found);
    const V miss = Math<V>::sqrt(squared(u + found[0], v + found[1]));
    at.put(out, kMiss, is_inside(x + given_u, y + given_v, out) ? miss : broadcast<V>(kFar));
    at.put(out, kMismatch, mismatch_of(at, images, u, v));
  }

 private:
  // A flow of any size, at a place and in the pixels of the frame.
  template <typename At, typename V>
  FR_INLINE void read(const At& at, const Planes& p, V x, V y, V (&to)[2]) const {
    const float across = float(p.width) / float(out.width),
                down = float(p.height) / float(out.height);
    const BilinearSampler<At> sampler(at, p, {Int<V>{}, (x + 0.5f) * across - 0.5f},
                                      {Int<V>{}, (y + 0.5f) * down - 0.5f});
    to[0] = sampler(p, 0) * (1 / across), to[1] = sampler(p, 1) * (1 / down);
  }
};

// How far each pixel's vector may serve its neighbours.
struct Soundness {
  Planes trips, typical, out;
  Scales scales;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V miss = at(trips, kMiss),
            mismatch = at(trips, kMismatch) * (1 / *typical.plane(at.n, 0));
    const V missed = rising(miss * miss, scales.source_miss);
    const V weight = 1 / (missed * missed * rising(mismatch * mismatch, scales.source_mismatch));
    at.put(out, 0, miss < kFar ? weight : V{});
  }
};

struct FillHidden {
  static constexpr int kReach = 64, kNeighbours = 48;
  Planes images, flow, trips, earlier, typical, sound, out;
  Scales scales;

  Reach reach() const { return {kReach, kReach}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const float gain = 1 / *typical.plane(at.n, 0);
    const V given[] = {at(flow, 0), at(flow, 1)}, u = or_zero(given[0]), v = or_zero(given[1]);
    const V miss = at(trips, kMiss), mismatch = gain * at(trips, kMismatch);
    const V speed = Math<V>::sqrt(squared(u, v));
    const V sure =
        1 / (rising(miss * miss, scales.miss) * rising(mismatch * mismatch, scales.mismatch));
    V share = ramp(1 - sure, 0.03f, 0.4f);
    share *= 1 - (1 - ramp(mismatch, 5, 8)) * (1 - ramp(speed, 0.3f, 0.8f));
    if (!At::any(share > 0)) {
      at.put(out, 0, given[0]), at.put(out, 1, given[1]);
      return;
    }
    const V past_u = at(trips, kPastU), past_v = at(trips, kPastV);
    const auto sampler = sampler_after(at, earlier, past_u, past_v);
    const V read_u = -sampler(earlier, 0), read_v = -sampler(earlier, 1);
    const auto seen =
        is_inside(At::real(at.columns()) + past_u, At::real(at.rows()) + past_v, out) &
        (read_u == read_u) & (read_v == read_v);
    const V sharp_u = seen ? read_u : past_u, sharp_v = seen ? read_v : past_v;
    share =
        seen ? share / rising(squared(sharp_u - past_u, sharp_v - past_v), scales.past_miss) : V{};

    const V slow = 1 / ((speed + 1) * (speed + 1));
    const float color_gain = gain * gain / float(images.channels);
    V total{}, change_u{}, change_v{}, squares{};
    FR_NO_UNROLL for (int index = 0; index < kNeighbours; ++index) {
      const int dx = offset(index, 0), dy = offset(index, 6);
      const V had_u = at(trips, kPastU, dy, dx), had_v = at(trips, kPastV, dy, dx);
      const V apart = rising(at_least(squared(had_u - past_u, had_v - past_v),
                                      squared(had_u - sharp_u, had_v - sharp_v)),
                             scales.past);
      V color{};
      FR_NO_UNROLL for (int c = 0; c < images.channels; ++c) {
        const V difference = at(images, c, dy, dx) - at(images, c);
        color += difference * difference;
      }
      const V has_u = or_zero(at(flow, 0, dy, dx)), has_v = or_zero(at(flow, 1, dy, dx));
      const V weight =
          at(sound, 0, dy, dx) / (apart * apart * rising(color_gain * color, scales.color) *
                                  rising(slow * squared(has_u, has_v), scales.speed));
      total += weight, change_u += weight * (has_u - u), change_v += weight * (has_v - v);
      squares += weight * squared(has_u - u, has_v - v);
    }
    const V inverse = 1 / (total + 1e-20f);
    change_u *= inverse, change_v *= inverse;
    const V change = squared(change_u, change_v),
            variance = at_least(squares * inverse - change, V{});
    share *= total / (total + 1e-8f) * change / (change + scales.scatter * variance + 1e-6f);
    const V new_u = u + share * change_u, new_v = v + share * change_v;
    const V away = Math<V>::sqrt(squared(new_u + past_u, new_v + past_v)) -
                   Math<V>::sqrt(squared(u + past_u, v + past_v));
    const V worse = ramp(gain * mismatch_of(at, images, new_u, new_v) - mismatch, 1, 3);
    share *= (1 - ramp(away, 1, 5)) * (1 - worse * (1 - ramp(mismatch, 2, 4)));
    at.put(out, 0, given[0] + share * change_u), at.put(out, 1, given[1] + share * change_v);
  }

 private:
  // The rounded cosine of a neighbour's angle, after `turn` more eighths, times its ring's radius.
  static FR_INLINE int offset(int index, int turn) {
    const int ring = index / 8, sixteenths = (2 * (index + turn) + ring % 2) % 16;
    const int folded = sixteenths > 8 ? 16 - sixteenths : sixteenths;
    const int angle = folded > 4 ? 8 - folded : folded;
    const int cosine = angle == 0 ? 256 : angle == 1 ? 236 : angle == 2 ? 181 : angle == 3 ? 98 : 0;
    const int length = ((cosine << (ring + 1)) + 127) >> 8;
    return folded > 4 ? -length : length;
  }
};

// in: images, flow, backward flow, the backward flow of the pair before. out: the trips.
inline void round_trips(const FrStages& args) {
  const Planes images(args.in[0]), flow(args.in[1]), backward(args.in[2]), past(args.in[3]);
  const RoundTrips stage{images, flow, backward, past, Planes(args.out[0])};
  run_stages(args, stage.out, [&](auto& stages) { stages.add(stage); }, 128);
}

// in: images, flow, trips, the flow of the pair before, the typical mismatch. out: the flow.
// reals: the scales.
inline void fill_hidden(const FrStages& args) {
  const Planes images(args.in[0]), flow(args.in[1]), trips(args.in[2]), earlier(args.in[3]);
  const Planes typical(args.in[4]), out(args.out[0]);
  const auto real = [&](int index) { return float(args.reals[index]); };
  const Scales scales{real(0), real(1), real(2), real(3), real(4),
                      real(5), real(6), real(7), real(8)};
  const auto chain = [&](auto& stages) {
    const Planes sound = stages.scratch(1);
    stages.add(Soundness{trips, typical, sound, scales});
    stages.add(FillHidden{images, flow, trips, earlier, typical, sound, out, scales});
  };
  run_stages(args, out, chain, 128);
}

}  // namespace fr::frame_before
