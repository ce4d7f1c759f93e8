// Locally affine flow, as a slanted surface such as a road gives, that breaks at edges. Each pixel
// fits a plane to the vectors that no edge parts from it, by weighted least squares.
#pragma once

#include "common/objects/pixels.h"

namespace fr::objects {

// The weighted sums of 1, x, y, xx, xy and yy, and of u and v times 1, x and y.
constexpr int kMoments = 12;

template <typename At, typename V = typename At::Value>
FR_INLINE void centred(const At& at, const Planes& frame, V& x, V& y) {
  x = At::real(at.columns()) - 0.5f * float(frame.width);
  y = At::real(at.rows()) - 0.5f * float(frame.height);
}

// With `fitted`, a vector weighs less the further it lies from that earlier fit.
struct Moments {
  Planes flow, weights, fitted, sums;
  float robust;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V u = at(flow, 0), v = at(flow, 1);
    V w = at(weights), x, y;
    if (fitted.data) {
      const V du = u - at(fitted, 0), dv = v - at(fitted, 1);
      w = quotient(w, 1 + robust * (du * du + dv * dv));
    }
    w += 1e-9f;  // which keeps all products clear of subnormal numbers, since they are slow
    centred(at, flow, x, y);
    const V one = V{} + 1;
    const V terms[] = {one, x, y, x * x, x * y, y * y, u, v, u * x, v * x, u * y, v * y};
    FR_UNROLL for (int k = 0; k < kMoments; ++k) at.put(sums, k, w * terms[k]);
  }
};

// The share of a sum that passes from the next pixel to this one. None comes from beyond the frame.
struct Link {
  Planes images, link;
  int dy, dx;
  float edge, reach_in_pixels;

  Reach reach() const { return {0, dx}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V length = 1 + contrast(at, images, dy, dx) * (edge / float(images.channels));
    const auto inside = (at.columns() + dx < images.width) & (at.rows() + dy < images.height);
    at.put(link, 0, inside ? Math<V>::exp(length * (-1 / reach_in_pixels)) : V{});
  }
};

// Adds the sums a step ahead and a step behind. The last channel is the link over a step, and
// becomes that over two.
struct Spread {
  Planes from, to;
  int dy, dx;

  Reach reach() const { return {dy, dx}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const auto kept = [](V link) { return link > 2e-9f ? link : V{}; };
    const V ahead = kept(at(from, kMoments));
    const auto inside = (at.columns() >= dx) & (at.rows() >= dy);
    const V behind = inside ? kept(at(from, kMoments, -dy, -dx)) : V{};
    for (int k = 0; k < kMoments; ++k) {
      at.put(to, k, at(from, k) + ahead * at(from, k, dy, dx) + behind * at(from, k, -dy, -dx));
    }
    at.put(to, kMoments, ahead * kept(at(from, kMoments, dy, dx)));
  }
};

struct SolvePlane {
  Planes sums, out;
  float flat;  // added to the variances, it levels a plane along a direction that has no support

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V scale = quotient(V{} + 1, at(sums, 0));
    const auto mean = [&](int k) { return at(sums, k) * scale; };
    const V mean_x = mean(1), mean_y = mean(2);
    const V xx = mean(3) - mean_x * mean_x + flat, yy = mean(5) - mean_y * mean_y + flat;
    const V xy = mean(4) - mean_x * mean_y;
    const V inverse = quotient(V{} + 1, at_least(xx * yy - xy * xy, broadcast<V>(flat * flat)));
    V x, y;
    centred(at, out, x, y);
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      const V level = mean(6 + c);
      const V by_x = mean(8 + c) - level * mean_x, by_y = mean(10 + c) - level * mean_y;
      const V rise =
          (yy * by_x - xy * by_y) * (x - mean_x) + (xx * by_y - xy * by_x) * (y - mean_y);
      at.put(out, c, level + rise * inverse);
    }
  }
};

// The whole chain, which a GPU can also follow within one launch.
struct PlaneFit {
  Planes images, flow, weights, fitted, out;
  Planes one, other;  // scratch, which takes turns with the sums
  float edge, reach, robust, flat;
  int longest;

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <typename Stages>
  FR_INLINE void operator()(Stages& stages) const {
    Planes sums = one, spare = other;
    stages.add(Moments{flow, weights, fitted, sums, robust});
    // Along the rows, the columns and the rows again, which lets a sum go round a corner.
    FR_NO_UNROLL for (int pass = 0; pass < 3; ++pass) {
      const int dy = pass % 2, dx = 1 - dy, side = dy ? out.height : out.width;
      stages.add(Link{images, sums.slice(kMoments, 1), dy, dx, edge, reach});
      for (int step = 1; step <= longest && step < side; step *= 2) {
        const Spread spread{sums, spare, dy * step, dx * step};
        stages.add(spread);
        sums.data = spread.to.data, spare.data = spread.from.data;
      }
    }
    stages.add(SolvePlane{sums, out, flat});
  }
};

// CUDA has a version with one launch for a small frame.
template <typename Stages>
void add_fit(Stages& stages, const PlaneFit& fit) {
  fit(stages);
}

// in: images, flow, weights, and an earlier fit or none. out: flow. integers: the longest step.
// reals: edge, reach, robust, flat.
inline void planes(const FrStages& args) {
  const Planes images(args.in[0]), flow(args.in[1]), weights(args.in[2]), fitted(args.in[3]);
  const Planes out(args.out[0]);
  const auto real = [&](int i) { return float(args.reals[i]); };
  run_stages(args, out, [&](auto& stages) {
    const Planes one = stages.scratch(kMoments + 1), other = stages.scratch(kMoments + 1);
    add_fit(stages, PlaneFit{images, flow, weights, fitted, out, one, other, real(0), real(1),
                             real(2), real(3), int(args.integers[0])});
  });
}

}  // namespace fr::objects
