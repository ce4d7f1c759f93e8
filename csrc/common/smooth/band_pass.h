// A symmetric separable filter, and how it and the image differ from the mean over its window.
#pragma once

#include "common/stages.h"

namespace fr::smooth {

constexpr int kWindowReach = 8, kWindow = 2 * kWindowReach + 1;

// The sum over the window along one direction.
template <int kDown, int kRight, typename At>
FR_INLINE typename At::Value window_sum(const At& at, const Planes& p, int c) {
  auto before = at(p, c);
  decltype(before) after{};
  FR_UNROLL for (int k = 1; k <= kWindowReach; ++k) {
    before += at(p, c, -k * kDown, -k * kRight), after += at(p, c, k * kDown, k * kRight);
  }
  return before + after;
}

struct Taps {
  float weights[kWindowReach + 1];  // from the centre outward

  template <int kDown, int kRight, typename At>
  FR_INLINE typename At::Value along(const At& at, const Planes& p) const {
    auto sum = weights[0] * at(p);
    FR_UNROLL for (int k = 1; k <= kWindowReach; ++k) {
      sum += weights[k] * (at(p, 0, -k * kDown, -k * kRight) + at(p, 0, k * kDown, k * kRight));
    }
    return sum;
  }
};

struct FilterColumns {
  Planes image, filtered, sums;
  Taps taps;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const auto value = taps.along<1, 0>(at, image), sum = window_sum<1, 0>(at, image, 0);
    at.put(filtered, 0, value), at.put(sums, 0, sum);
  }
};

struct FilterRows {
  Planes image, filtered, sums, out;
  Taps taps;

  Reach reach() const { return {0, kWindowReach}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const auto value = taps.along<0, 1>(at, filtered);
    if (out.channels == 1) return at.put(out, 0, value);
    const auto mean = window_sum<0, 1>(at, sums, 0) * (1.f / (kWindow * kWindow));
    at.put(out, 0, value - mean), at.put(out, 1, at(image) - mean);
  }
};

// in: planes of one channel. reals: the taps. out: the filtered planes or, if it has two
// channels, these and the planes themselves, both less the mean.
inline void band_pass(const FrStages& args) {
  const Planes image(args.in[0]), out(args.out[0]);
  Taps taps;
  for (int k = 0; k <= kWindowReach; ++k) taps.weights[k] = float(args.reals[k]);
  run_stages(args, out, [&](auto& stages) {
    const Planes filtered = stages.scratch(1), sums = stages.scratch(1);
    stages.add(FilterColumns{image, filtered, sums, taps});
    stages.add(FilterRows{image, filtered, sums, out, taps});
  });
}

}  // namespace fr::smooth
