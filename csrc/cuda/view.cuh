// For the kernels of the fused step that work pixel by pixel. A thread walks down a few rows of one
// column.
#pragma once

#include "cuda/batch.cuh"
#include "cuda/resample.cuh"

namespace fr {

// A tensor of T. It takes less room among the parameters than a TensorArg.
template <typename T>
struct Planes {
  using At = Element<Access<T, T>>;

  T* data;
  int64_t sample;
  int channel, row, column;

  Planes(const FrTensor& t)
      : data(data_of<T>(t)),
        sample(t.stride[0]),
        channel(int(t.stride[1])),
        row(int(t.stride[2])),
        column(int(t.stride[3])) {}

  FR_DEVICE explicit operator bool() const { return data != nullptr; }
  FR_DEVICE At top_of(int64_t n, int x) const {
    return At{reinterpret_cast<uint64_t>(data) + n * sample * sizeof(T)} + x * column;
  }
};

// One column of such a tensor.
template <typename T>
struct Walk {
  const Planes<T>& planes;
  typename Planes<T>::At top;

  FR_DEVICE Walk(const Planes<T>& of, int64_t n, int x) : planes(of), top(of.top_of(n, x)) {}
  FR_DEVICE auto at(int y, int c = 0) const { return top + (y * planes.row + c * planes.channel); }
};

template <typename T>
struct Pixelwise : Bounds<T> {
  using A = Access<T, T>;
  static constexpr int kRows = 8;
  static_assert(fills_a_slot(kWarps* kRows, kWarp));

  Tiling tiling;
  Planes<T> flow;
  T gain[2];

  Pixelwise(const FlowView& view, const FrTensor& vectors)
      : tiling{vectors.size[0], height_of(vectors), width_of(vectors), kWarps * kRows},
        flow(vectors),
        gain{T(view.gain[0]), T(view.gain[1])} {}

  // Calls visit(y, u, v) with the flow in pixels, for each of the thread's pixels in column x.
  template <typename Visit>
  FR_DEVICE void for_each_pixel(const Tile& tile, int x, Visit visit) const {
    int y = tile.top + thread_y() * kRows;
    if (!tiling.has(y, x)) return;
    const int end = at_most(y + kRows, tiling.height);
    const Walk<T> vectors(flow, tile.n, x);
    T next_u = vectors.at(y).get(), next_v = vectors.at(y, 1).get();
    FR_NO_UNROLL do {
      const T u = gain[0] * next_u, v = gain[1] * next_v;
      // Now, so that the thread waits once for each pixel, and not for its flow and then its taps.
      if (y + 1 < end) next_u = vectors.at(y + 1).get(), next_v = vectors.at(y + 1, 1).get();
      visit(y, u, v);
    }
    while (++y < end);
  }
};

// The samples of one channel after another, at the end of a vector.
template <typename T>
class Taps {
  using A = Access<T, T>;

 public:
  FR_DEVICE Taps(const TensorArg<A>& frame, Element<A> plane, bool zeros, int x, int y, T u, T v)
      : frame_(frame),
        zeros_(zeros),
        x_(locate<T>(x, u, false)),
        y_(locate<T>(y, v, false)),
        at_(frame, plane, x_, y_) {}

  FR_DEVICE Sample<T> next(T gain = 1) {
    Quad<T> q = at_.load();
    at_.move(frame_.channel);
    if (zeros_)
      q = zero_outside(q, x_.tap, y_.tap, width_of(frame_.tensor), height_of(frame_.tensor));
    q = {gain * q.top_left, gain * q.top_right, gain * q.bottom_left, gain * q.bottom_right};
    return {q, x_.fraction, y_.fraction};
  }

  // The adjoint: adds the shares of each channel's value to a tensor of the frame's size.
  FR_DEVICE void scatter(const TensorArg<A>& onto, int64_t n, const T (&values)[2]) const {
    if (lost()) return;
    Footprint<A, false> at(onto, onto.sample(n), x_, y_);
    FR_UNROLL for (int c = 0; c < 2; ++c, at.move(onto.channel)) {
      at.add(share_out(values[c], x_.fraction, y_.fraction));
    }
  }

  FR_DEVICE bool lost() const { return is_lost(x_, y_); }

 private:
  const TensorArg<A>& frame_;
  bool zeros_;
  Position<T> x_, y_;
  Footprint<A, false> at_;
};

}  // namespace fr
