// Kernels that are chains of stages. A stage says what happens at one pixel, once for all devices.
//
// A chain is a function that takes `stages`. It asks for the planes that lie between its stages
// with stages.scratch(channels), and lists the stages in order with stages.add(stage).
// run_stages, in cpu/stages.h and cuda/stages.cuh, runs it. The result is as if each stage covered
// the whole frame before the next began.
//
// A stage is a struct with `Reach reach() const` and a call operator that takes `at`. That is one
// pixel on CUDA and a vector of neighbouring pixels on a CPU, whose type is At::Value.
//   at(planes, c, dy, dx)           reads channel c that far from the pixel, or else at the border
//   at.put(planes, c, value)        writes the pixel
//   at.columns(), at.rows()         are the pixel's coordinates as integers
//   at.n, at.y                      are the sample and the row, as scalars
//   At::any(condition)              lets a vector skip work that none of its pixels needs
//   footprint<K>(at, planes, x, y)  reads K by K pixels anywhere, in planes of any size
//
// A stage may overwrite scratch of which it reads only its own pixel. Footprints never read
// scratch. Only the last stage writes the kernel's results, and no stage of its chain reads them.
#pragma once

#include "common/entry.h"
#include "common/tensor.h"

namespace fr {

// How far a stage reads with at(): up or down in scratch, and sideways in any planes.
struct Reach {
  int rows = 0, columns = 0;
};

// Float32 channels with contiguous rows. A CPU keeps only the recent rows of scratch, in a ring.
struct Planes {
  float* data = nullptr;  // null: absent
  int64_t sample_stride = 0, channel_stride = 0, row_stride = 0;
  int samples = 0, channels = 0, height = 0, width = 0;
  int ring_mask = -1, shift = 0;

  Planes() = default;
  explicit Planes(const FrTensor& t)
      : data(data_of<float>(t)),
        sample_stride(t.stride[0]),
        channel_stride(t.stride[1]),
        row_stride(t.size[3]),
        samples(int(t.size[0])),
        channels(int(t.size[1])),
        height(height_of(t)),
        width(width_of(t)) {}

  // `count` channels, from `first` on.
  FR_INLINE Planes slice(int first, int count) const {
    Planes part = *this;
    part.data += first * channel_stride, part.channels = count;
    return part;
  }

  // Where the samples are all first frames and then all second ones, each sample's other frame.
  FR_INLINE Planes opposite() const {
    Planes other = *this;
    other.shift = samples / 2;
    return other;
  }

  FR_INLINE float* plane(int n, int c) const {
    const int sample = n + shift;
    return data + (sample < samples ? sample : sample - samples) * sample_stride +
           c * channel_stride;
  }

  FR_INLINE float* row(int n, int c, int y) const {
    return plane(n, c) + (clamp(y, 0, height - 1) & ring_mask) * row_stride;
  }
};

// cpu/stages.h and cuda/stages.cuh each define this. It runs the chain at every pixel of `frame`,
// which is usually its result. `cost` is roughly the multiply-adds of one stage at one pixel.
template <typename Chain>
void run_stages(const FrStages& args, const Planes& frame, Chain chain, int64_t cost = 32);

// The view of one pixel.
struct OnePixel {
  using Value = float;
  int n, y, x;

  FR_INLINE float operator()(const Planes& p, int c = 0, int dy = 0, int dx = 0) const {
    return p.row(n, c, y + dy)[dx ? clamp(x + dx, 0, p.width - 1) : x];
  }
  FR_INLINE void put(const Planes& p, int c, float value) const { p.row(n, c, y)[x] = value; }
  FR_INLINE int columns() const { return x; }
  FR_INLINE int rows() const { return y; }
  static FR_INLINE bool any(bool condition) { return condition; }
  static FR_INLINE float real(int whole) { return float(whole); }

  template <int K>
  struct Footprint {
    int n, top, columns[K];

    FR_INLINE Footprint(int sample, const Planes& p, int left, int upper) : n(sample), top(upper) {
      FR_UNROLL for (int k = 0; k < K; ++k) columns[k] = clamp(left + k, 0, p.width - 1);
    }

    // Row j of channel c, in these planes or in others of their size.
    FR_INLINE void read(const Planes& p, int c, int j, float (&to)[K]) const {
      const float* row = p.row(n, c, top + j);
      FR_UNROLL for (int k = 0; k < K; ++k) to[k] = row[columns[k]];
    }
  };
};

// The K by K pixels whose top left is (left, top). Beyond the frame they repeat its border.
template <int K, typename At, typename I>
FR_INLINE auto footprint(const At& at, const Planes& p, I left, I top) {
  return typename At::template Footprint<K>(at.n, p, left, top);
}

// Where a vector ends along one side: the pixel at or before it, and the fraction beyond that.
template <typename V>
struct Landing {
  Int<V> pixel;
  V fraction;

  // The fraction comes from the shift alone, so it loses no precision on wide frames.
  FR_INLINE Landing(Int<V> from, V shift) {
    const V most = broadcast<V>(float(1 << 25));
    const V bounded = clamp(shift == shift ? shift : V{}, -most, most);
    const V whole = Math<V>::floor(bounded);
    pixel = from + Math<V>::to_int(whole), fraction = bounded - whole;
  }
};

template <typename V>
FR_INLINE V between(V from, V to, V share) {
  return from + share * (to - from);
}

// Bilinear samples at one place, of any planes of one size.
template <typename At, typename V = typename At::Value>
struct BilinearSampler {
  typename At::template Footprint<2> taps;
  V across, down;

  FR_INLINE BilinearSampler(const At& at, const Planes& p, Landing<V> x, Landing<V> y)
      : taps(at.n, p, x.pixel, y.pixel), across(x.fraction), down(y.fraction) {}

  FR_INLINE V operator()(const Planes& p, int c = 0) const {
    V upper[2], lower[2];
    taps.read(p, c, 0, upper), taps.read(p, c, 1, lower);
    return between(between(upper[0], upper[1], across), between(lower[0], lower[1], across), down);
  }
};

// Samples where the vector (u, v) ends.
template <typename At, typename V>
FR_INLINE BilinearSampler<At> sampler_after(const At& at, const Planes& p, V u, V v) {
  return {at, p, {at.columns(), u}, {at.rows(), v}};
}

}  // namespace fr
