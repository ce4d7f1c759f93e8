// The warp and its two adjoints. A thread locates one pixel, sweeps a slice of the channels, and
// goes on to the pixel below.
#include "cuda/line.cuh"
#include "cuda/patch.cuh"
#include "cuda/resample.cuh"

namespace fr {
namespace {

constexpr int kThreads = 256, kMostSlices = kThreads / kWarp, kMostRows = 8;

// The two ways to find a pixel's taps. The usual warp has its padding fixed at compile time.
template <bool kZeros>
struct Plain {
  static constexpr bool kFlexible = false;
  static constexpr int kSide = 2, kAtOnce = 3, kBlocks = 0;

  template <typename A, typename T>
  static FR_DEVICE auto around(const TensorArg<A>& frame, Element<A> plane, Position<T> x,
                               Position<T> y, int) {
    return Footprint<A, kZeros>(frame, plane, x, y);
  }
};

// All else shares kernels, which take any padding, and positions as well as flows.
template <int kTaps>
struct Flexible {
  static constexpr bool kFlexible = true;
  static constexpr int kSide = kTaps, kAtOnce = kSide == 2 ? 3 : 1, kBlocks = kSide == 2 ? 4 : 2;

  template <typename A, typename T>
  static FR_DEVICE auto around(const TensorArg<A>& frame, Element<A> plane, Position<T> x,
                               Position<T> y, int padding) {
    return Patch<A, kSide>(frame, plane, x, y, padding);
  }
};

// A tensor of which a thread takes one channel in every `slices`.
template <typename A>
struct Sliced : TensorArg<A> {
  typename A::Index next;  // the offset to the slice's next channel

  Sliced(const FrTensor& t, int slices)
      : TensorArg<A>(t), next(decltype(next)(t.stride[1] * slices)) {}
};

// How a block's threads divide into pixels, and into slices of each pixel's channels. A gather
// mostly waits for memory, so many threads count for more than many registers.
template <typename A, typename Way, typename T = typename A::Type>
struct Warp : Bounds<T, kThreads, A::kGeneral ? 1 : Way::kBlocks> {
  using Index = typename A::Index;
  using Taps = typename Patch<A, Way::kSide>::Taps;

  Strided<T> flow;  // its dtype is its own
  FrTensor offset;
  bool nearest;
  bool interleaved;  // the channels are neighbours in memory, so the slices are neighbours too
  int slices = 1, slice_bits = 0;
  int rows = 1;  // of a thread
  Index channels;
  Tiling tiling;
  int padding;
  int step;  // between the starts of two neighbours' vectors

  Warp(const FrWarp& args, const FrTensor& sampled)
      : flow(args.flow),
        offset(args.offset),
        nearest(args.mode == FR_NEAREST),
        interleaved(sampled.stride[1] == 1 && sampled.size[1] >= 8),
        channels(Index(sampled.size[1])),
        tiling{args.flow.size[0], height_of(args.flow), width_of(args.flow)},
        padding(int(args.padding)),
        step(args.purpose != FR_FOR_SAMPLE) {
    // A slice keeps enough channels to pay for locating its pixel.
    while (slices < kMostSlices && slices * (interleaved ? 2 : 16) <= channels) {
      slices *= 2, ++slice_bits;
    }
    const int64_t pixels = tiling.planes * tiling.height * tiling.width;
    // Rows share the set-up, but only where that leaves the device several rounds of blocks.
    const int64_t enough = 4 * enough_threads(args.context);
    while (slices == 1 && rows < kMostRows && pixels >= 2 * rows * enough) rows *= 2;
    tiling.tile_height = kMostSlices / slices * rows;
  }

  dim3 block() const {
    const int height = kMostSlices / slices;
    return interleaved ? dim3(slices, kWarp, height) : dim3(kWarp, height, slices);
  }

  FR_DEVICE int slice() const { return int(interleaved ? threadIdx.x : threadIdx.z); }
  FR_DEVICE int column() const { return int(interleaved ? threadIdx.y : threadIdx.x); }
  FR_DEVICE int row() const { return int(interleaved ? threadIdx.z : threadIdx.y); }
  FR_DEVICE int first_x() const { return tiling.left() + column(); }
  FR_DEVICE int first_y() const { return tiling.top() + row() * rows; }
  FR_DEVICE bool is_inside() const { return first_y() < tiling.height && first_x() < tiling.width; }

  FR_DEVICE Index slice_size() const { return ((channels - 1 - slice()) >> slice_bits) + 1; }

  // The slice's first element of the frame, and that of the thread's first pixel.
  template <typename B>
  FR_DEVICE Element<B> first_plane(const TensorArg<B>& view) const {
    return view.sample(tiling.plane()) + view.offset(slice(), 0, 0);
  }

  FR_DEVICE Element<A> first_pixel(const TensorArg<A>& view) const {
    return view.sample(tiling.plane()) + view.offset(slice(), first_y(), first_x());
  }

  // Calls visit(x, y) with the position of each of the thread's pixels, from the top down.
  template <typename Visit>
  FR_DEVICE void for_each_position(Visit visit) const {
    const int64_t n = tiling.plane();
    int x = first_x(), y = first_y(), count = at_most(rows, tiling.height - y);
    Line<T> vector = flow.channels(n, y, x);
    auto next = vector.template fetch<2>();
    const int pace = Way::kFlexible ? step : 1;
    x *= pace, y *= pace;
    if (offset.data) x += origin_of(offset, n, 0), y += origin_of(offset, n, 1);
    FR_NO_UNROLL do {
      const Run<T, 2> shift = next.values();
      // Now, so that the thread waits once for each pixel, and not for its flow and then its taps.
      vector.start += flow.step[2];
      if (count > 1) next = vector.template fetch<2>();
      visit(locate<T>(x, shift[0], nearest), locate<T>(y, shift[1], nearest));
      y += pace;
    }
    while (--count > 0);
  }
};

template <typename A, typename Way, bool kUnscatter, typename T = typename A::Type>
struct Gather : Warp<A, Way> {
  using Taps = typename Warp<A, Way>::Taps;

  Sliced<A> image, out;

  explicit Gather(const FrWarp& args)
      : Warp<A, Way>(args, args.source),
        image(args.source, this->slices),
        out(args.out, this->slices) {}

  FR_DEVICE void operator()() const {
    if (!this->is_inside()) return;
    const Element<A> plane = this->first_plane(image);
    Element<A> pixel = this->first_pixel(out);
    this->for_each_position([&](Position<T> x, Position<T> y) {
      auto at = Way::around(image, plane, x, y, this->padding);
      Element<A> to = pixel;
      const auto load = [&] {
        const Taps q = at.load();
        return at.move(image.next), q;
      };
      sweep<Way::kAtOnce>(this->slice_size(), load, [&](const Taps& q) {
        if constexpr (kUnscatter) {
          to.put(is_lost(x, y) ? 0 : weigh(q, x.fraction, y.fraction));
        } else {
          to.put(interpolate(q, x.fraction, y.fraction));
        }
        to = to + out.next;
      });
      pixel = pixel + out.row;
    });
  }
};

template <typename A, typename Way, typename T = typename A::Type>
struct FlowGradient : Warp<A, Way> {
  using Warp<A, Way>::slices;
  using Slopes = Run<T, 2>;

  Sliced<A> image, grad;
  Strided<T> out;

  explicit FlowGradient(const FrWarp& args)
      : Warp<A, Way>(args, args.source),
        image(args.source, this->slices),
        grad(args.grad, this->slices),
        out(args.out) {}

  FR_DEVICE void operator()() const {
    Slopes sum{};
    if (this->is_inside()) {
      const Element<A> plane = this->first_plane(image);
      Element<A> pixel = this->first_pixel(grad);
      Line<T> to = result();
      this->for_each_position([&](Position<T> x, Position<T> y) {
        sum = slice_sum<false>(plane, pixel, x, y);
        if (!is_finite(sum[0] + sum[1])) sum = slice_sum<true>(plane, pixel, x, y);
        if (slices == 1) to.store(sum);
        pixel = pixel + grad.row, to.start += out.step[2];
      });
    }
    if (slices > 1) join_slices(sum);
  }

  FR_DEVICE Line<T> result() const {
    return out.channels(this->tiling.plane(), this->first_y(), this->first_x());
  }

  // With kGaps it takes one channel at a time, so that this rare case costs no registers.
  template <bool kGaps>
  FR_DEVICE Slopes slice_sum(Element<A> plane, Element<A> from, Position<T> x,
                             Position<T> y) const {
    struct Channel {
      typename Warp<A, Way>::Taps taps;
      T grad;
    };
    auto at = Way::around(image, plane, x, y, this->padding);
    const auto load = [&] {
      const Channel in{at.load(), from.get()};
      return at.move(image.next), from = from + grad.next, in;
    };
    Slopes sum{};
    sweep<kGaps ? 1 : Way::kAtOnce>(this->slice_size(), load, [&](const Channel& in) {
      if constexpr (kGaps) {
        add_slopes_with_gaps(in.taps, x.fraction, y.fraction, in.grad, sum[0], sum[1]);
      } else {
        add_slopes(in.taps, x.fraction, y.fraction, in.grad, sum[0], sum[1]);
      }
    });
    return is_lost(x, y) ? Slopes{} : sum;
  }

  // With slices, a thread has one pixel.
  FR_DEVICE void join_slices(Slopes sum) const {
    const int pixels = kWarp * this->tiling.tile_height;
    Slopes* sums = shared<Slopes>() + this->row() * kWarp + this->column();
    sums[this->slice() * pixels] = sum;
    __syncthreads();
    if (this->slice() != 0 || !this->is_inside()) return;
    FR_NO_UNROLL for (int i = 1; i < slices; ++i) {
      sum[0] += sums[i * pixels][0], sum[1] += sums[i * pixels][1];
    }
    result().store(sum);
  }
};

template <typename A, typename Way, typename T = typename A::Type>
struct Scatter : Warp<A, Way> {
  using Wide = typename A::Wide;

  Sliced<A> values;
  Sliced<Wide> out;

  explicit Scatter(const FrWarp& args)
      : Warp<A, Way>(args, args.out),
        values(args.source, this->slices),
        out(args.out, this->slices) {}

  FR_DEVICE void operator()() const {
    if (!this->is_inside()) return;
    const Element<Wide> plane = this->first_plane(out);
    Element<A> pixel = this->first_pixel(values);
    this->for_each_position([&](Position<T> x, Position<T> y) {
      auto at = Way::around(out, plane, x, y, this->padding);
      Element<A> from = pixel;
      const auto load = [&] {
        const T value = from.get();
        return from = from + values.next, value;
      };
      sweep<Way::kAtOnce>(is_lost(x, y) ? 0 : this->slice_size(), load, [&](T value) {
        if constexpr (Way::kSide == 4) {
          at.add(share_out_cubic(value, x.fraction, y.fraction));
        } else {
          at.add(this->nearest ? Quad<T>{value, 0, 0, 0}
                               : share_out(value, x.fraction, y.fraction));
        }
        at.move(out.next);
      });
      pixel = pixel + values.row;
    });
  }
};

template <typename Kernel>
void launch(const FrWarp& args, size_t shared_size = 0) {
  const Kernel kernel(args);
  Stream(args.context).launch(kernel, shared_size, kernel.block());
}

// Calls run with the way that the options need.
template <typename Run>
void with_way(const FrWarp& args, Run run) {
  if (args.mode == FR_BICUBIC) return run(Flexible<4>{});
  if (args.padding == FR_PAD_REFLECTION || args.purpose == FR_FOR_SAMPLE) return run(Flexible<2>{});
  args.padding == FR_PAD_ZEROS ? run(Plain<true>{}) : run(Plain<false>{});
}

void gather(const FrWarp& args) {
  with_access({args.source, args.out}, {}, [&](auto access) {
    using A = decltype(access);
    if (args.purpose == FR_FOR_UNSCATTER) return launch<Gather<A, Plain<true>, true>>(args);
    with_way(args, [&](auto way) { launch<Gather<A, decltype(way), false>>(args); });
  });
}

void flow_gradient(const FrWarp& args) {
  with_access({args.source, args.grad}, {}, [&](auto access) {
    using A = decltype(access);
    with_way(args, [&](auto way) {
      using Kernel = FlowGradient<A, decltype(way)>;
      launch<Kernel>(args, kThreads * sizeof(typename Kernel::Slopes));
    });
  });
}

void scatter(const FrWarp& args) {
  const FrTensor& out = args.out;
  const int64_t count = out.size[0] * out.size[1] * out.size[2] * out.size[3];
  Stream(args.context).zero(out.data, size_t(count) * element_size(out));
  with_access({args.source}, {out}, [&](auto access) {
    using A = decltype(access);
    with_way(args, [&](auto way) { launch<Scatter<A, decltype(way)>>(args); });
  });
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
