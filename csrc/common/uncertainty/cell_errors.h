// Each cell's expected end-point error. _kernels/uncertainty/cell_errors.py gives the reasons.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

struct Weights {
  float gain, near, mismatch, leaving, unseen;
};

// The channels between the stages. Those before kDiffers are pooled, and the others smoothed. The
// first seven are a window's sums over its noise.
enum Pooled {
  kPlainShare = 7,
  kPlainSquare,
  kPlainTexture,
  kPlainClash,
  kDiffers,
  kMeanU,
  kMeanV,
  kPooled,
};

template <typename V>
FR_INLINE V length(V x, V y) {
  return Math<V>::sqrt(squared(x, y));
}

// Lucas and Kanade's step in a window.
template <typename V>
struct Solved {
  V texture, precision, scatter, squared_step;

  FR_INLINE Solved(const Window<V>& seen, float samples) {
    V xx = seen.xx, xy = seen.xy, yy = seen.yy;
    make_definite(xx, xy, yy);
    const V damping = 0.01f * (xx + yy + seen.clash) + 1e-9f;
    xx += damping, yy += damping;
    const V inverse = 1 / (xx * yy - xy * xy);
    const V variance = (seen.square + 1e-8f) * (xx + yy) * inverse * (1 / samples);
    texture = at_least(seen.xx + seen.yy, V{}), precision = Math<V>::sqrt(variance);
    scatter = variance * (1 + seen.clash / (4 * texture + 0.1f * seen.clash + 1e-9f));
    squared_step = squared((yy * seen.pull_x - xy * seen.pull_y) * inverse,
                           (xx * seen.pull_y - xy * seen.pull_x) * inverse);
  }
};

struct Weigh {
  Planes sums, out;

  Reach reach() const { return {0, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Window<V> near(at, sums);
    const V weight = near.share / (near.square + kRounding), texture = near.xx + near.yy;
    const V weighed[] = {near.square, near.xx,     near.xy,   near.yy,
                         near.pull_x, near.pull_y, near.clash};
    FR_UNROLL for (int c = 0; c < kPlainShare; ++c) at.put(out, c, weight * weighed[c]);
    at.put(out, kPlainShare, near.share), at.put(out, kPlainSquare, near.square);
    at.put(out, kPlainTexture, texture), at.put(out, kPlainClash, near.clash);
    const V picture = at_least(near.square - 0.35f * near.clash, V{}) / (near.square + 1e-6f);
    const V clash = near.clash + 1e-9f;
    at.put(out, kDiffers, picture * clash / (clash + at_least(texture, V{})));
    FR_UNROLL for (int c = 0; c < 2; ++c) at.put(out, kMeanU + c, smoothed(at, sums, kU + c, 1));
  }
};

// Pools the sums once, and adds the root of the cell's roughness as a last channel.
struct Widen {
  Planes sums, near, out;

  Reach reach() const { return {3, 3}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    FR_NO_UNROLL for (int c = 0; c < kDiffers; ++c) at.put(out, c, pooled(at, near, c, 3));
    V second[2], fourth[2];
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      const V once = at(near, kMeanU + c);
      second[c] = at(sums, kU + c) - once;
      fourth[c] = second[c] - (once - smoothed(at, near, kMeanU + c, 1));
      at.put(out, kMeanU + c, smoothed(at, near, kMeanU + c, 3));
    }
    at.put(out, kDiffers, smoothed(at, near, kDiffers, 3));
    const V rough = length(fourth[0], fourth[1]) + 0.08f * length(second[0], second[1]);
    at.put(out, kPooled, Math<V>::sqrt(rough));
  }
};

struct Judge {
  Planes sums, first, second, out;
  Weights weights;

  Reach reach() const { return {9, 9}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V some[kPlainShare], all[kDiffers];
    FR_UNROLL for (int c = 0; c < kPlainShare; ++c) some[c] = at(second, c);
    FR_UNROLL for (int c = 0; c < kDiffers; ++c) all[c] = pooled(at, second, c, 9);
    const Window<V> near(at, sums), middle(some), wide(all);
    const Solved<V> close(near, 36), between(middle, 324), far(wide, 2916);

    const V root = smoothed(at, second, kPooled, 1),
            roughness = root * root + 0.02f * far.precision;
    V error =
        weights.gain * Math<V>::sqrt((far.precision + weights.near * close.precision) * roughness);

    const V u = at(sums, kU), v = at(sums, kV), speed = length(u, v);
    const V spread = length(at(second, kMeanU) - smoothed(at, second, kMeanU, 9),
                            at(second, kMeanV) - smoothed(at, second, kMeanV, 9));
    const V lost = at(first, kDiffers) * at(second, kDiffers) * smoothed(at, second, kDiffers, 9);
    error += weights.mismatch * lost * (speed + spread);
    error += weights.leaving * (1 - near.share) * (1 - near.share) * speed;

    const V textured = far.texture / (0.01f * wide.clash + 0.003f);
    const V hole = (1 - ramp(between.texture / (middle.clash + 0.3f), 0.02f, 0.08f)) *
                   ramp(far.texture / (wide.clash + 0.3f), 0.1f, 0.3f);
    error += (1 + 0.5f * speed) / (1 + textured * textured) + 0.5f * hole;

    const V offset = at_least(far.squared_step - 7 * far.scatter - 0.015f * 0.015f, V{});
    const V local = at_least(
        between.squared_step - far.squared_step - 9 * between.scatter - 0.03f * 0.03f, V{});
    at.put(out, 0, Math<V>::sqrt(error * error + offset + local + weights.unseen * far.scatter));

    const V x = At::real(at.columns()) + 0.5f + u / float(kCell),
            y = At::real(at.rows()) + 0.5f + v / float(kCell);
    const V beyond =
        at_least(at_least(-x, x - float(out.width)), at_least(-y, y - float(out.height)));
    const V left = 0.5f * ramp(beyond, 0, 1);
    const V clash = all[kPlainClash] + kRounding, square = all[kPlainSquare];
    const V strong = ramp(square / (all[kPlainShare] + 1e-6f), 0.0004f, 0.0009f);
    const V apart = 1 - ramp(all[kPlainTexture] / clash, 0.1f, 0.25f);
    at.put(out, 1, left + near.share * strong * ramp(square / clash, 0.4f, 0.55f) * apart);
    at.put(out, 2, left + near.share);
  }
};

// in: the sums. out: the cells. reals: the weights.
inline void cell_errors(const FrStages& args) {
  const Planes sums(args.in[0]), out(args.out[0]);
  const auto real = [&](int index) { return float(args.reals[index]); };
  const Weights weights{real(0), real(1), real(2), real(3), real(4)};
  const auto chain = [&](auto& stages) {
    const Planes first = stages.scratch(kPooled), second = stages.scratch(kPooled + 1);
    stages.add(Weigh{sums, first});
    stages.add(Widen{sums, first, second});
    stages.add(Judge{sums, first, second, out, weights});
  };
  run_stages(args, out, chain, 128);
}

}  // namespace fr::uncertainty
