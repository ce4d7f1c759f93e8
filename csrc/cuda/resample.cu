// The warp and its two adjoints. A thread locates one pixel, then sweeps a slice of the channels.
#include "common/resample.h"
#include "cuda/access.cuh"

namespace fr {
namespace {

// The four pixels around one position, moved into the frame.
template <typename T>
struct Footprint {
  Position<T> x, y;
  Quad<int> offsets;  // in the plane
  int width, height;
  bool zeros;

  FR_DEVICE Quad<T> padded(const Quad<T>& q) const {
    return zeros ? zero_outside(q, x.tap, y.tap, width, height) : q;
  }

  template <typename A>
  FR_DEVICE Quad<T> load(const FrTensor& image, int64_t n, int64_t c) const {
    const int64_t plane = index_of(image, n, c);
    return {A::at(image, plane + offsets.top_left), A::at(image, plane + offsets.top_right),
            A::at(image, plane + offsets.bottom_left), A::at(image, plane + offsets.bottom_right)};
  }
};

// How a block's threads divide into pixels, and into slices of each pixel's channels.
struct Warp {
  FrWarp args;
  bool
      interleaved;  // the channels are neighbours in memory, so the slices are neighbouring threads
  int slices = 1;
  Tiling tiling;

  Warp(const FrWarp& warp, const FrTensor& sampled)
      : args(warp),
        interleaved(sampled.stride[1] == 1 && sampled.size[1] >= 8),
        tiling{warp.flow.size[0], height_of(warp.flow), width_of(warp.flow)} {
    // A slice keeps enough channels to pay for locating its pixel.
    while (slices < kWarps && slices * (interleaved ? 2 : 16) <= sampled.size[1]) slices *= 2;
    tiling.tile_height = kWarps / slices;
  }

  template <typename Kernel>
  void launch(const Stream& stream, size_t shared_size = 0) const {
    const dim3 block = interleaved ? dim3(slices, kWarp, tiling.tile_height)
                                   : dim3(kWarp, tiling.tile_height, slices);
    stream.launch(Kernel{*this}, shared_size, block);
  }

  FR_DEVICE int slice() const { return int(interleaved ? threadIdx.x : threadIdx.z); }
  FR_DEVICE int column() const { return int(interleaved ? threadIdx.y : threadIdx.x); }
  FR_DEVICE int row() const { return int(interleaved ? threadIdx.z : threadIdx.y); }

  template <typename A, typename T = typename A::Type>
  FR_DEVICE Footprint<T> footprint(const FrTensor& frame, int64_t n, int y, int x) const {
    const T u = A::get(args.flow, n, 0, y, x), v = A::get(args.flow, n, 1, y, x);
    const auto px = locate(x + origin_of(args.offset, n, 0), u, args.nearest != 0);
    const auto py = locate(y + origin_of(args.offset, n, 1), v, args.nearest != 0);
    const int width = width_of(frame), height = height_of(frame);
    const int across = int(frame.stride[3]), down = int(frame.stride[2]);
    const int left = clamp(int(px.tap), 0, width - 1) * across;
    const int right = clamp(int(px.tap) + 1, 0, width - 1) * across;
    const int top = clamp(int(py.tap), 0, height - 1) * down;
    const int bottom = clamp(int(py.tap) + 1, 0, height - 1) * down;
    const Quad<int> offsets{top + left, top + right, bottom + left, bottom + right};
    return {px, py, offsets, width, height, args.zeros != 0};
  }
};

template <typename A, typename T = typename A::Type>
struct Gather : Warp {
  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    const int y = tiling.top() + row(), x = tiling.left() + column();
    if (!tiling.has(y, x)) return;
    const Footprint<T> at = footprint<A>(args.source, n, y, x);
    sweep_channels(
        slice(), args.source.size[1], slices,
        [&](int64_t c) { return at.template load<A>(args.source, n, c); },
        [&](int64_t c, const Quad<T>& q) {
          const T right = at.x.fraction, down = at.y.fraction;
          const T value = !args.unscatter       ? interpolate(at.padded(q), right, down)
                          : is_lost(at.x, at.y) ? T(0)
                                                : weigh(at.padded(q), right, down);
          A::put(args.out, n, c, y, x, value);
        });
  }
};

template <typename A, typename T = typename A::Type>
struct FlowGradient : Warp {
  struct Slopes {
    T x, y;
  };

  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    const int y = tiling.top() + row(), x = tiling.left() + column();
    Slopes sum = tiling.has(y, x) ? slice_sum(n, y, x) : Slopes{};
    if (slices > 1) join_slices(sum);
    if (slice() != 0 || !tiling.has(y, x)) return;
    A::put(args.out, n, 0, y, x, sum.x), A::put(args.out, n, 1, y, x, sum.y);
  }

  FR_DEVICE Slopes slice_sum(int64_t n, int y, int x) const {
    struct Channel {
      Quad<T> taps;
      T grad;
    };
    const Footprint<T> at = footprint<A>(args.source, n, y, x);
    Slopes sum{};
    sweep_channels(
        slice(), args.source.size[1], slices,
        [&](int64_t c) {
          return Channel{at.template load<A>(args.source, n, c), A::get(args.grad, n, c, y, x)};
        },
        [&](int64_t, const Channel& in) {
          add_slopes(at.padded(in.taps), at.x.fraction, at.y.fraction, in.grad, sum.x, sum.y);
        });
    return is_lost(at.x, at.y) ? Slopes{} : sum;
  }

  // Slice 0 gets the pixel's sum.
  FR_DEVICE void join_slices(Slopes& sum) const {
    const int pixels = kWarp * tiling.tile_height;
    Slopes* sums = shared<Slopes>() + row() * kWarp + column();
    sums[slice() * pixels] = sum;
    __syncthreads();
    for (int i = 1; slice() == 0 && i < slices; ++i) {
      sum.x += sums[i * pixels].x, sum.y += sums[i * pixels].y;
    }
  }
};

template <typename A, typename T = typename A::Type>
struct Scatter : Warp {
  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    const int y = tiling.top() + row(), x = tiling.left() + column();
    if (!tiling.has(y, x)) return;
    const Footprint<T> at = footprint<A>(args.out, n, y, x);
    if (is_lost(at.x, at.y)) return;
    sweep_channels(
        slice(), args.source.size[1], slices,
        [&](int64_t c) { return A::get(args.source, n, c, y, x); },
        [&](int64_t c, T value) {
          const Quad<T> q =
              at.padded(args.nearest ? Quad<T>{value, 0, 0, 0}
                                     : share_out(value, at.x.fraction, at.y.fraction));
          const int64_t plane = index_of(args.out, n, c);
          add(plane + at.offsets.top_left, q.top_left);
          add(plane + at.offsets.top_right, q.top_right);
          add(plane + at.offsets.bottom_left, q.bottom_left);
          add(plane + at.offsets.bottom_right, q.bottom_right);
        });
  }

  FR_DEVICE void add(int64_t index, T share) const {
    if (share != 0) atomicAdd(data_of<T>(args.out) + index, share);
  }
};

void gather(const FrWarp& args) {
  with_access({args.source, args.flow, args.out}, [&](auto access) {
    Warp(args, args.source).launch<Gather<decltype(access)>>(Stream(args.context));
  });
}

void flow_gradient(const FrWarp& args) {
  with_access({args.source, args.flow, args.grad, args.out}, [&](auto access) {
    using Kernel = FlowGradient<decltype(access)>;
    const size_t shared_size = kThreads * sizeof(typename Kernel::Slopes);
    Warp(args, args.source).launch<Kernel>(Stream(args.context), shared_size);
  });
}

void scatter(const FrWarp& args) {
  const Stream stream(args.context);
  const FrTensor& out = args.out;
  const int64_t count = out.size[0] * out.size[1] * out.size[2] * out.size[3];
  stream.zero(out.data, size_t(count) * (out.dtype == FR_FLOAT64 ? 8 : 4));
  with_access({args.source, args.flow, out},
              [&](auto access) { Warp(args, out).launch<Scatter<decltype(access)>>(stream); });
}

}  // namespace
}  // namespace fr

const char* flowrecon_gather(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::gather);
}

const char* flowrecon_flow_gradient(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::flow_gradient);
}

const char* flowrecon_scatter(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::scatter);
}
