// The filters of fit_flow, at one pixel or at one vector of pixels.
//
// A filter sees the tensors through `at`. at(i, c, dy, dx) reads channel c of input i, that far
// from the pixel or else at the border, and at.put(i, c, value) writes the pixel of output i.
#pragma once

#include "common/entry.h"
#include "common/tensor.h"

namespace fr {

// The contiguous planes of one sample.
struct FilterPlanes {
  const float* in[FR_FILTER_INPUTS];
  float* out[FR_FILTER_OUTPUTS];
  int64_t area;
  int height, width;

  FR_INLINE FilterPlanes(const FrFilter& args, int64_t n)
      : area(args.in[0].size[2] * args.in[0].size[3]),
        height(height_of(args.in[0])),
        width(width_of(args.in[0])) {
    FR_UNROLL for (int i = 0; i < FR_FILTER_INPUTS; ++i) in[i] = sample(args.in[i], n);
    FR_UNROLL for (int i = 0; i < FR_FILTER_OUTPUTS; ++i) out[i] = sample(args.out[i], n);
  }

  FR_INLINE int64_t row(int c, int y) const {
    return c * area + int64_t{clamp(y, 0, height - 1)} * width;
  }

 private:
  FR_INLINE float* sample(const FrTensor& t, int64_t n) const {
    return data_of<float>(t) + n * t.size[1] * area;
  }
};

// What each filter knows of the call.
struct Filter {
  static constexpr int kReach = 1;  // the most steps between a pixel and what it reads
  int channels[2];                  // of the first two inputs
  int dy, dx;
  float reals[3];

  explicit Filter(const FrFilter& args)
      : channels{int(args.in[0].size[1]), int(args.in[1].size[1])},
        dy(int(args.step[0])),
        dx(int(args.step[1])),
        reals{float(args.reals[0]), float(args.reals[1]), float(args.reals[2])} {}

  // From 1 down to 0, as the colour of input 1 differs more between the pixel and a neighbour.
  template <typename At, typename V = typename At::Value>
  FR_INLINE V likeness(const At& at, int down, int right) const {
    V distance{};
    for (int c = 0; c < channels[1]; ++c)
      distance += Math<V>::abs(at(1, c) - at(1, c, down, right));
    return Math<V>::exp(distance * -reals[0]);
  }
};

struct BoxMean : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    for (int c = 0; c < channels[0]; ++c) {
      V sum{};
      for (int right = -dx; right <= dx; ++right) {
        V column{};
        for (int down = -dy; down <= dy; ++down) column += at(0, c, down, right);
        sum += column;
      }
      at.put(0, c, sum * (1 / (float(2 * dy + 1) * float(2 * dx + 1))));
    }
  }
};

struct WeightedMedian : Filter {
  static constexpr int kReach = 3, kTaps = 2 * kReach + 1;

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V weights[kTaps], values[kTaps];
    FR_UNROLL for (int i = 0, k = -kReach; i < kTaps; ++i, ++k) {
      weights[i] = at(2, 0, k * dy, k * dx);
      if (k) weights[i] *= likeness(at, k * dy, k * dx);
    }
    for (int c = 0; c < channels[0]; ++c) {
      FR_UNROLL for (int i = 0, k = -kReach; i < kTaps; ++i, ++k) {
        values[i] = at(0, c, k * dy, k * dx);
      }
      V best = values[kReach], least = broadcast<V>(INFINITY);
      FR_UNROLL for (int i = 0; i < kTaps; ++i) {
        V cost{};
        FR_UNROLL for (int j = 0; j < kTaps; ++j) {
          cost += weights[j] * Math<V>::abs(values[i] - values[j]);
        }
        best = cost < least ? values[i] : best;
        least = cost < least ? cost : least;
      }
      at.put(0, c, best);
    }
  }
};

struct AddAlike : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V left = likeness(at, 0, -dx), right = likeness(at, 0, dx);
    const V above = likeness(at, -dy, 0), below = likeness(at, dy, 0);
    for (int c = 0; c < channels[0]; ++c) {
      const V around = left * at(0, c, 0, -dx) + right * at(0, c, 0, dx) +
                       above * at(0, c, -dy, 0) + below * at(0, c, dy, 0);
      at.put(0, c, at(0, c) + reals[1] * around);
    }
  }
};

struct AddLinked : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V ahead = at(1, 0), behind = at(1, 1);
    for (int c = 0; c < channels[0]; ++c) {
      at.put(0, c, at(0, c) + ahead * at(0, c, dy, dx) + behind * at(0, c, -dy, -dx));
    }
  }
};

struct KeepCheaper : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const V cost = at(1, 0), offer = at(3, 0) + reals[0];
    for (int c = 0; c < channels[0]; ++c) {
      const V kept = at(0, c), offered = at(2, c);
      at.put(0, c, offer < cost ? offered : kept);
    }
    at.put(1, 0, offer < cost ? offer : cost);
  }
};

struct Mismatch : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V colour{};
    for (int c = 0; c < channels[0]; ++c) colour += Math<V>::abs(at(0, c) - at(1, c));
    const V cost = at(3, 0) + at_most(colour * reals[0], broadcast<V>(reals[1]));
    const V inside = share(at.column(), at(2, 0), at.planes.width) *
                     share(at.line(), at(2, 1), at.planes.height);
    at.put(0, 0, (cost - reals[2]) * inside + reals[2]);
  }

  // How much of a bilinear sample lies within a side.
  template <typename V>
  static FR_INLINE V share(V pixel, V shift, int size) {
    return clamp(at_most((pixel + 1) + shift, (float(size) - pixel) - shift), V{}, V{} + 1);
  }
};

struct AdamMoments : Filter {
  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    for (int c = 0; c < channels[0]; ++c) {
      const V gradient = at(0, c);
      V mean = at(1, c), square = at(2, c);
      mean += reals[0] * (gradient - mean);
      square = (1 - reals[1]) * square + reals[1] * (gradient * gradient + reals[2]);
      at.put(0, c, mean * scaled_rsqrt(square) * (1.0f / kRsqrtGain<V>));
      at.put(1, c, mean), at.put(2, c, square);
    }
  }
};

// Calls run with the filter that the arguments name.
template <typename Run>
void with_filter(const FrFilter& args, Run run) {
  const Filter filter(args);
  if (args.kind == FR_BOX_MEAN) return run(BoxMean{filter});
  if (args.kind == FR_WEIGHTED_MEDIAN) return run(WeightedMedian{filter});
  if (args.kind == FR_ADD_ALIKE) return run(AddAlike{filter});
  if (args.kind == FR_ADD_LINKED) return run(AddLinked{filter});
  if (args.kind == FR_KEEP_CHEAPER) return run(KeepCheaper{filter});
  if (args.kind == FR_MISMATCH) return run(Mismatch{filter});
  if (args.kind == FR_ADAM_MOMENTS) return run(AdamMoments{filter});
  throw Failure{"no such filter"};
}

}  // namespace fr
