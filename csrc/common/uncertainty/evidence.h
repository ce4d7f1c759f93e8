// Where the frames speak for a flow, and how the rest drifts. _kernels/uncertainty/evidence.py
// gives the reasons.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

enum Verdict { kRelativeU, kRelativeV, kSure, kChanged, kMarked, kGain, kNear, kOwn, kVerdicts };
// The drift's terms are the tensor (3), the pull (2), its squared length and the squared trace.
constexpr int kTerms = 7;

struct Compare {
  Planes moved, still, affine, noise, verdicts, terms;
  int height, width;

  Reach reach() const { return {0, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const Window<V> with(at, moved), without(at, still);
    const V before = without.square / (without.share + 1e-6f), inverse = 1 / (with.share + 1e-6f);
    const V level = (with.square + 0.3f * with.clash) * inverse + kRounding;
    const V x = centre_of(At::real(at.columns())), y = centre_of(At::real(at.rows()));
    const V u = at(moved, kU) - affine_motion(affine, at.n, 0, x, y, height, width);
    const V v = at(moved, kV) - affine_motion(affine, at.n, 1, x, y, height, width);
    at.put(verdicts, kRelativeU, u), at.put(verdicts, kRelativeV, v);
    const V chance = level * (1 + ramp(squared(u, v), 4, 36));
    const V gain = at_most(with.share, without.share) * (before - with.square * inverse) / chance;
    const float typical = *noise.plane(at.n, 0) + kRounding;
    const V changed = ramp(without.square / (without.clash + kRounding), 0.5f, 0.8f) *
                      ramp(before / typical, 8, 16);
    const V nearby = kWhite * pooled(at, still, kClash, 1);
    const V explained = changed * ramp(gain, 0.1f, 0.3f);
    const V near = at_least(ramp(gain, 0.8f, 1.3f), explained);
    const V own = ramp(
        (at(still, kCellSquare) + 3 * level) / (at_least(before, nearby) + kRounding), 0.15f, 0.3f);
    const V sure = own * at_least(ramp(gain, 1.6f, 2.6f), explained);
    at.put(verdicts, kSure, sure), at.put(verdicts, kChanged, own * changed);
    at.put(verdicts, kMarked, sure + own * changed);
    at.put(verdicts, kGain, clamp(gain, broadcast<V>(-0.5f), broadcast<V>(0.5f)));
    at.put(verdicts, kNear, at_least(near, changed * (1 - ramp(with.share, 0.2f, 0.4f))));
    at.put(verdicts, kOwn, own);
    const V excess = nearby / typical;
    const V weight = (1 - near) * (1 - changed) * (1 - ramp(excess, 20, 40)) / (1 + excess);
    const V xx = weight * without.xx, yy = weight * without.yy;
    const V pull_x = weight * without.pull_x, pull_y = weight * without.pull_y;
    const V xy = weight * without.xy, scatter = squared(pull_x, pull_y), texture = xx + yy;
    const V values[kTerms] = {xx, xy, yy, pull_x, pull_y, scatter, texture * texture};
    FR_UNROLL for (int c = 0; c < kTerms; ++c) at.put(terms, c, values[c]);
  }
};

struct Pool {
  Planes planes, out;
  int step;

  Reach reach() const { return {step, step}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    FR_NO_UNROLL for (int c = 0; c < out.channels; ++c) at.put(out, c, pooled(at, planes, c, step));
  }
};

struct Drift {
  Planes near, far, out;

  Reach reach() const { return {27, 27}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V sums[kTerms], u{}, v{};
    FR_UNROLL for (int c = 0; c < kTerms; ++c) sums[c] = pooled(at, far, c, 27);
    correct(sums, 729, 10, u, v);
    FR_UNROLL for (int c = 0; c < kTerms; ++c) sums[c] = at(far, c);
    correct(sums, 81, 10, u, v);
    FR_UNROLL for (int c = 0; c < kTerms; ++c) sums[c] = at(near, c);
    correct(sums, 9, 4, u, v);
    at.put(out, 0, u), at.put(out, 1, v);
  }

 private:
  template <typename V>
  static FR_INLINE void correct(const V (&sums)[kTerms], float count, float least, V& u, V& v) {
    const float tiny = 1e-24f;
    V xx = sums[0], xy = sums[1], yy = sums[2];
    const V pull_x = sums[3] + xx * u + xy * v, pull_y = sums[4] + xy * u + yy * v;
    const V score = squared(pull_x, pull_y) / (sums[5] + tiny);
    const V trace = at_least(xx + yy, V{}), windows = trace * trace / (sums[6] + tiny);
    make_definite(xx, xy, yy);
    const V damping = 0.02f * (xx + yy) + 1e-12f, most = broadcast<V>(1.0f);
    xx += damping, yy += damping;
    const V sure = ramp(count * score, 3.5f, 6.5f) * ramp(count * windows, least, 1.7f * least) /
                   (xx * yy - xy * xy);
    u -= clamp(sure * (yy * pull_x - xy * pull_y), -most, most);
    v -= clamp(sure * (xx * pull_y - xy * pull_x), -most, most);
  }
};

struct Keep {
  static constexpr int kReach = 40;
  static constexpr float kSlowest = 0.02f;
  Planes still, verdicts, drift, out;

  Reach reach() const { return {kReach, kReach}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V wide = ramp(pooled(at, verdicts, kGain, 3), 0.22f, 0.32f);
    V kept = at_least(at(verdicts, kNear), wide) * at(verdicts, kOwn);
    const V speed = squared(at(verdicts, kRelativeU), at(verdicts, kRelativeV));
    FR_NO_UNROLL for (int down = 0; down < 2 && At::any((kept < 1) & (speed > kSlowest)); ++down) {
      V moves[2], ends[2];
      look(at, -down, down - 1, moves[0], ends[0]);
      if (!At::any(ends[0] > kept)) continue;
      look(at, down, 1 - down, moves[1], ends[1]);
      const V inside = at_least(at_most(moves[0], ends[1]), at_most(moves[1], ends[0]));
      kept = at_least(kept, inside * ramp(speed, kSlowest, 2 * kSlowest));
    }
    at.put(out, 0, kept), at.put(out, 1, at_least(kept, ramp(at(still, kShare), 0.1f, 0.3f)));
    FR_UNROLL for (int c = 0; c < 2; ++c) at.put(out, 2 + c, smoothed(at, drift, c, 1));
  }

 private:
  // Looks one way for an outline that moves as the cell does, and for any end of the thing.
  template <typename At, typename V>
  FR_INLINE void look(const At& at, int dy, int dx, V& moves, V& ends) const {
    const V u = at(verdicts, kRelativeU), v = at(verdicts, kRelativeV);
    const V inverse = 1 / (squared(u, v) + 1e-6f);
    moves = ends = V{};
    FR_NO_UNROLL for (int k = 1; k <= kReach; ++k) {
      // Beyond the frame this reads the border's cell again, which changes no maximum.
      if (!At::any(at(verdicts, kMarked, k * dy, k * dx) > 0)) continue;
      const V sure = at(verdicts, kSure, k * dy, k * dx);
      const V changed = at(verdicts, kChanged, k * dy, k * dx);
      const V there_u = at(verdicts, kRelativeU, k * dy, k * dx);
      const V there_v = at(verdicts, kRelativeV, k * dy, k * dx);
      const V agrees = 1 - ramp(squared(there_u - u, there_v - v) * inverse, 0.3f, 0.6f);
      const V rests = 1 - ramp(squared(there_u, there_v) * inverse, 0.1f, 0.2f);
      moves = at_least(moves, sure * agrees), ends = at_least(ends, changed * rests);
    }
    ends = at_least(ends, moves);
  }
};

// in: the sums for the flow and for the background, its motion, the typical square. out: the cells.
// integers: the frames' size.
inline void evidence(const FrStages& args) {
  const Planes moved(args.in[0]), still(args.in[1]), affine(args.in[2]), noise(args.in[3]);
  const Planes out(args.out[0]);
  const int height = int(args.integers[0]), width = int(args.integers[1]);
  const auto chain = [&](auto& stages) {
    const Planes verdicts = stages.scratch(kVerdicts), terms = stages.scratch(kTerms);
    const Planes near = stages.scratch(kTerms), far = stages.scratch(kTerms);
    const Planes drift = stages.scratch(2);
    stages.add(Compare{moved, still, affine, noise, verdicts, terms, height, width});
    stages.add(Pool{terms, near, 3});
    stages.add(Pool{near, far, 9});
    stages.add(Drift{near, far, drift});
    stages.add(Keep{still, verdicts, drift, out});
  };
  run_stages(args, out, chain, 128);
}

}  // namespace fr::uncertainty
