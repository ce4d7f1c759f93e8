// The one channel of a frame that the census cost and the refinement compare.
#pragma once

#include "common/objects/pixels.h"

namespace fr::objects {

struct Grey {
  Planes images, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V sum{};
    if (images.channels == 3) {
      sum = 0.2989f * at(images, 0) + 0.5870f * at(images, 1) + 0.1140f * at(images, 2);
    } else {
      for (int c = 0; c < images.channels; ++c) sum += at(images, c);
      sum *= 1 / float(images.channels);
    }
    at.put(out, 0, sum);
  }
};

// Along each side, takes a share from each of the two neighbours.
template <typename At, typename V = typename At::Value>
FR_INLINE V blurred(const At& at, const Planes& planes, int c, float share) {
  V rows[3];
  FR_UNROLL for (int j = 0; j < 3; ++j) {
    const V centre = at(planes, c, j - 1);
    rows[j] = centre + share * (at(planes, c, j - 1, -1) + at(planes, c, j - 1, 1) - 2 * centre);
  }
  return rows[1] + share * (rows[0] + rows[2] - 2 * rows[1]);
}

struct Blur {
  Planes planes, out;
  float share;

  Reach reach() const { return {1, 1}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    at.put(out, 0, blurred(at, planes, 0, share));
  }
};

// in: images. out: grey. reals: the blur's share.
inline void grey(const FrStages& args) {
  const Planes images(args.in[0]), out(args.out[0]);
  run_stages(args, out, [&](auto& stages) {
    const Planes sharp = args.reals[0] ? stages.scratch(1) : out;
    stages.add(Grey{images, sharp});
    if (args.reals[0]) stages.add(Blur{sharp, out, float(args.reals[0])});
  });
}

}  // namespace fr::objects
