// The background's affine motion. _kernels/uncertainty/background.py gives the reasons.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

// One stage at one place for each pair, which visits a grid of cells.
struct Background {
  static constexpr int kGrid = 16, kRounds = 7;
  Planes sums, affine, noise;
  int height, width;

  Reach reach() const { return {}; }

  // A frame that is one pixel wide never runs as a vector.
  template <typename At>
  FR_INLINE void operator()(const At&) const {}

  FR_INLINE void operator()(const OnePixel& at) const {
    Plane plane;
    FR_NO_UNROLL for (int round = 0; round < kRounds; ++round) {
      plane = refitted(at.n, plane, float(at_least(32 >> round, 1)));
    }
    float speed = 0;
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      speed += plane.centre[c] * plane.centre[c] + squared(plane.across[c], plane.down[c]) / 3;
    }
    const bool found = plane.votes > 0.15f * kGrid * kGrid && plane.spread > 0.3f &&
                       speed > 0.25f && plane.votes > 1.5f * refitted(at.n, Plane{}, 1).votes;
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      at.put(affine, 3 * c, found ? plane.centre[c] : 0);
      at.put(affine, 3 * c + 1, found ? plane.across[c] : 0);
      at.put(affine, 3 * c + 2, found ? plane.down[c] : 0);
    }
    at.put(noise, 0, typical_square(at.n));
  }

 private:
  struct Plane {
    float centre[2] = {}, across[2] = {}, down[2] = {}, votes = 0, spread = 0;
  };

  FR_INLINE Plane refitted(int n, const Plane& plane, float tolerance) const {
    float total = 0, sum_x = 0, sum_y = 0, xx = 0, xy = 0, yy = 0;
    float sum[2] = {}, along_x[2] = {}, along_y[2] = {};
    FR_NO_UNROLL for (int index = 0; index < kGrid * kGrid; ++index) {
      const OnePixel cell = on_grid(n, index, kGrid, sums);
      const Window<float> seen(cell, sums);
      const float x = (centre_of(float(cell.x)) + 0.5f) * (2 / float(width)) - 1;
      const float y = (centre_of(float(cell.y)) + 0.5f) * (2 / float(height)) - 1;
      float miss[2];
      FR_UNROLL for (int c = 0; c < 2; ++c) {
        miss[c] = cell(sums, kU + c) - (plane.centre[c] + plane.across[c] * x + plane.down[c] * y);
      }
      const float doubt = 1 + squared(miss[0], miss[1]) / (tolerance * tolerance);
      const float textured = ramp((seen.xx + seen.yy) / (seen.clash + kRounding), 0.15f, 0.3f);
      const float vote = textured / (doubt * doubt);
      total += vote, sum_x += vote * x, sum_y += vote * y;
      xx += vote * x * x, xy += vote * x * y, yy += vote * y * y;
      FR_UNROLL for (int c = 0; c < 2; ++c) {
        const float weighed = vote * miss[c];
        sum[c] += weighed, along_x[c] += weighed * x, along_y[c] += weighed * y;
      }
    }
    const float inverse = 1 / (total + 1e-6f), x = sum_x * inverse, y = sum_y * inverse;
    xx = xx * inverse - x * x + 1e-3f, xy = xy * inverse - x * y, yy = yy * inverse - y * y + 1e-3f;
    Plane next = plane;
    next.votes = total, next.spread = xx + yy;
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      const float mean = sum[c] * inverse, determinant = xx * yy - xy * xy;
      const float with_x = along_x[c] * inverse - mean * x,
                  with_y = along_y[c] * inverse - mean * y;
      const float across = (yy * with_x - xy * with_y) / determinant;
      const float down = (xx * with_y - xy * with_x) / determinant;
      next.centre[c] += mean - across * x - down * y;
      next.across[c] += across, next.down[c] += down;
    }
    return next;
  }

  FR_INLINE float typical_square(int n) const {
    float roots = 0, total = 1e-6f;
    FR_NO_UNROLL for (int index = 0; index < kGrid * kGrid; ++index) {
      const Window<float> seen(on_grid(n, index, kGrid, sums), sums);
      const float square = seen.square / (seen.share + 1e-6f);
      roots += seen.share * Math<float>::sqrt(Math<float>::sqrt(square)), total += seen.share;
    }
    const float root = roots / total;
    return root * root * root * root;
  }
};

// in: the sums. out: the affine motion, the typical square. integers: the frames' size.
inline void background(const FrStages& args) {
  const Planes sums(args.in[0]), affine(args.out[0]), noise(args.out[1]);
  const Background stage{sums, affine, noise, int(args.integers[0]), int(args.integers[1])};
  run_stages(args, affine, [&](auto& stages) { stages.add(stage); }, 100000);
}

}  // namespace fr::uncertainty
