// How badly a vector matches. Each cost looks at the 3 by 3 pixels around both of its ends.
#pragma once

#include "common/objects/describe.h"

namespace fr::objects {

// Bilinear samples of the 3 by 3 pixels around a vector's end.
template <typename At, typename V = typename At::Value>
struct Patch {
  Landing<V> x, y;
  typename At::template Footprint<4> taps;

  FR_INLINE Patch(const At& at, const Planes& planes, V u, V v)
      : x(at.columns(), u), y(at.rows(), v), taps(at.n, planes, x.pixel - 1, y.pixel - 1) {}

  // Calls use(dy, dx, sample) for each, row by row.
  template <typename Use>
  FR_INLINE void each(const Planes& planes, int c, Use use) const {
    V above[3] = {};
    FR_UNROLL_ALL for (int j = 0; j < 4; ++j) {
      V row[4];
      taps.read(planes, c, j, row);
      FR_UNROLL_ALL for (int i = 0; i < 3; ++i) {
        const V here = between(row[i], row[i + 1], x.fraction);
        if (j) use(j - 2, i - 1, between(above[i], here, y.fraction));
        above[i] = here;
      }
    }
  }
};

// The mean absolute difference in colour, times a weight and up to a limit.
struct ColourCost {
  Planes images;
  float weight, limit;

  template <typename At, typename V>
  FR_INLINE V operator()(const At& at, V u, V v) const {
    const Planes others = images.opposite();
    const auto sample = sampler_after(at, others, u, v);
    V sum{};
    for (int c = 0; c < images.channels; ++c) sum += absolute(sample(others, c) - at(images, c));
    return at_most(sum * (weight / float(images.channels)), broadcast<V>(limit));
  }
};

// A soft census distance, from 0 to 8: each step of grey to a neighbour counts by up to 1, as its
// sign or its height differs. Steps below the root of `softness` hardly count.
struct CensusCost {
  static constexpr int kRadius = 2;  // of the square over which a search adds it up
  Planes grey;
  float softness;

  template <typename At, typename V>
  FR_INLINE V operator()(const At& at, V u, V v) const {
    const Planes others = grey.opposite();
    V patch[3][3], sum{};
    Patch<At>(at, others, u, v).each(others, 0, [&](int dy, int dx, V sample) FR_FORCED {
      patch[dy + 1][dx + 1] = sample;
    });
    FR_UNROLL_ALL for (int k = 0; k < 9; ++k) {
      if (k == 4) continue;
      const V ours = at(grey, 0, k / 3 - 1, k % 3 - 1) - at(grey);
      const V theirs = patch[k / 3][k % 3] - patch[1][1];
      const V gap = (ours - theirs) * (ours - theirs);
      sum += quotient(gap, gap + (4 * at_least(ours * theirs, V{}) + 0.1f * softness));
    }
    return sum;
  }
};

// One less the cosine between the descriptors: 0 for a perfect match, and about 1 for chance.
struct DescriptorCost {
  static constexpr int kRadius = 1;
  Planes features;

  template <typename At, typename V>
  FR_INLINE V operator()(const At& at, V u, V v) const {
    const Planes others = features.opposite();
    const Patch<At> patch(at, others, u, v);
    V products[3] = {}, squares[3] = {};
    FR_NO_UNROLL for (int c = 0; c < kDirections; ++c) {
      patch.each(others, c, [&](int dy, int dx, V sample) FR_FORCED {
        products[dx + 1] += sample * at(features, c, dy, dx), squares[dx + 1] += sample * sample;
      });
    }
    const V scale = inverse_root(squares[0] + squares[1] + squares[2] + kLeastLength);
    return 1 - (products[0] + products[1] + products[2]) * scale * at(features, kDirections);
  }
};

// A cost of texture plus one of colour. It is `outside` where the vector cannot be checked.
template <typename Texture>
struct Cost {
  Texture texture;
  ColourCost colour;
  Planes usable;

  template <typename At, typename V>
  FR_INLINE V operator()(const At& at, V u, V v, float outside) const {
    const V share = comparable(at, colour.images, usable, u, v);
    if (!At::any(share > 0)) return V{} + outside;
    return (texture(at, u, v) + colour(at, u, v) - outside) * share + outside;
  }
};

// Every op that has a cost starts with the same arguments.
// in: images, then grey or features, then usable. reals: the colour's weight and limit, and a faint
// step of grey.
inline Cost<CensusCost> census_cost(const FrStages& args) {
  const ColourCost colour{Planes(args.in[0]), float(args.reals[0]), float(args.reals[1])};
  return {{Planes(args.in[1]), float(args.reals[2] * args.reals[2])}, colour, Planes(args.in[2])};
}

inline Cost<DescriptorCost> descriptor_cost(const FrStages& args) {
  const Cost<CensusCost> same = census_cost(args);
  return {{same.texture.grey}, same.colour, same.usable};
}

}  // namespace fr::objects
