// Describes each pixel of a small frame by how strong the edges of eight directions are around it.
// A descriptor is these features at 3 by 3 pixels.
#pragma once

#include "common/objects/grey.h"

namespace fr::objects {

constexpr int kDirections = 8;

// Pools the edges of the 2 by 2 pixels of the finer level that lie under the pixel.
struct Edges {
  Planes finer, edges;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const auto taps = footprint<4>(at, finer, first_under(at.columns(), finer.width) - 1,
                                   first_under(at.rows(), finer.height) - 1);
    V p[4][4], sums[kDirections] = {};
    FR_UNROLL for (int j = 0; j < 4; ++j) taps.read(finer, 0, j, p[j]);
    FR_UNROLL for (int i = 0; i < 4; ++i) {
      const int y = 1 + i / 2, x = 1 + i % 2;
      const V across = p[y][x + 1] - p[y][x - 1], down = p[y + 1][x] - p[y - 1][x];
      const V slopes[] = {across, float(M_SQRT1_2) * (across + down), down,
                          float(M_SQRT1_2) * (down - across)};
      FR_UNROLL for (int k = 0; k < 4; ++k) {
        sums[k] += at_least(slopes[k], V{}), sums[k + 4] += at_least(-slopes[k], V{});
      }
    }
    FR_UNROLL for (int k = 0; k < kDirections; ++k) at.put(edges, k, sums[k] * 0.125f);
  }

  // Half of an odd side is rounded up, so its later pixels start one earlier.
  template <typename I>
  static FR_INLINE I first_under(I pixel, int side) {
    return 2 * pixel > side / 2 ? 2 * pixel - side % 2 : 2 * pixel;
  }
};

// Blurs the edges and takes their fourth roots. The last two channels get the sum and the sum of
// squares.
struct Cells {
  Planes edges, cells;
  float faint, share;

  Reach reach() const { return {0, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V sum{}, squares{};
    for (int k = 0; k < kDirections; ++k) {
      const V square = Math<V>::sqrt(at_least(blurred(at, edges, k, share), V{}) + faint);
      const V root = Math<V>::sqrt(square);
      at.put(cells, k, root), sum += root, squares += square;
    }
    at.put(cells, kDirections, sum), at.put(cells, kDirections + 1, squares);
  }
};

// Gives the features a mean of 0 and a descriptor a length of about 1.
struct Standardise {
  Planes cells, features;
  float floor;

  Reach reach() const { return {1, 1}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V sum = box_sum<1>(at, cells, kDirections), mean = sum * (1.0f / (9 * kDirections));
    const V spread = at_least(box_sum<1>(at, cells, kDirections + 1) - sum * mean, V{});
    const V scale = inverse_root(spread + floor);
    V squares{};
    for (int k = 0; k < kDirections; ++k) {
      const V feature = (at(cells, k) - mean) * scale;
      at.put(features, k, feature), squares += feature * feature;
    }
    at.put(features, kDirections, squares);
  }
};

constexpr float kLeastLength = 1e-3f;  // of a descriptor, squared

// The channel after the features holds their squares, and gets one over the descriptor's length.
template <int kStep>
struct Lengths {
  Planes features, out;

  Reach reach() const { return {kStep, kStep}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    for (int k = 0; k < kDirections; ++k) at.put(out, k, at(features, k));
    V squares = broadcast<V>(kLeastLength);
    FR_UNROLL_ALL for (int k = 0; k < 9; ++k) {
      squares += at(features, kDirections, (k / 3 - 1) * kStep, (k % 3 - 1) * kStep);
    }
    at.put(out, kDirections, inverse_root(squares));
  }
};

// in: grey frames. out: their edges, at half the size.
inline void edges(const FrStages& args) {
  const Edges stage{Planes(args.in[0]), Planes(args.out[0])};
  run_stages(args, stage.edges, [&](auto& stages) { stages.add(stage); }, 128);
}

// in: edges. out: features. reals: faint, the blur's share, floor.
inline void describe(const FrStages& args) {
  const Planes out(args.out[0]);
  run_stages(args, out, [&](auto& stages) {
    const Planes cells = stages.scratch(kDirections + 2),
                 standard = stages.scratch(kDirections + 1);
    stages.add(Cells{Planes(args.in[0]), cells, float(args.reals[0]), float(args.reals[1])});
    stages.add(Standardise{cells, standard, float(args.reals[2])});
    stages.add(Lengths<1>{standard, out});
  });
}

}  // namespace fr::objects
