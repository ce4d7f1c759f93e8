// The warp and its two adjoints. Each locates a run of pixels once, then sweeps the channels.
#include "cpu/parallel.h"
#include "cpu/patch.h"

namespace fr {
namespace {

template <typename S, typename At>
class Gather {
  using T = Working<S>;

 public:
  explicit Gather(const FrWarp& args)
      : image_(args.source),
        out_tensor_(args.out),
        unscatter_(args.purpose == FR_FOR_UNSCATTER),
        run_(args, image_),
        out_(args.out) {}

  void operator()(int64_t n, int top, int bottom) {
    if constexpr (std::is_same_v<At, Footprint<T>>) {
      if (unscatter_) return fill<true>(n, top, bottom);
    }
    fill<false>(n, top, bottom);
  }

 private:
  template <bool kUnscatter>
  void fill(int64_t n, int top, int bottom) {
    const Frame frame = run_.frame;
    run_.for_each(n, top, bottom, [&](int first, int last) {
      for (int64_t c = 0; c < image_.size[1]; ++c) {
        const S* plane = data_of<S>(image_) + index_of(image_, n, c);
        for (int y = first; y < last; ++y) {
          const At* next = run_.row(y);
          const Ahead flow = run_.next_flow(n, c, y), out(out_tensor_, n, c, y + run_.max_rows);
          const int64_t ahead = run_.next_blocks();
          out_.put(n, c, y, [&](int x) FR_LAMBDA {
            const At& at = *next++;
            flow.fetch(x), out.fetch(x), fetch_block(plane, ahead, at);
            const auto q = load_taps(plane, at, frame);
            if constexpr (kUnscatter) {
              return is_lost(at.x, at.y) ? Vec<T>{} : weigh(q, at.x.fraction, at.y.fraction);
            } else {
              return interpolate(q, at.x.fraction, at.y.fraction);
            }
          });
        }
      }
    });
  }

  const FrTensor &image_, &out_tensor_;
  bool unscatter_;
  Run<T, At> run_;
  Writer<T> out_;
};

template <typename S, typename At>
class FlowGradient {
  using T = Working<S>;
  using V = Vec<T>;

 public:
  explicit FlowGradient(const FrWarp& args)
      : args_(args),
        image_(args.source),
        run_(args, image_),
        grad_(args.grad, run_.width),
        out_(args.out),
        sums_(2 * run_.max_rows, run_.width) {}

  void operator()(int64_t n, int top, int bottom) {
    run_.for_each(n, top, bottom, [&](int first, int last) {
      for (int64_t c = 0; c < image_.size[1]; ++c) {
        for (int y = first; y < last; ++y) add_channel<false>(n, c, y, 2 * (y - first));
      }
      for (int y = first; y < last; ++y) {
        if (!put_row(n, y, 2 * (y - first))) redo_with_gaps(n, y, 2 * (y - first));
      }
    });
  }

 private:
  // Returns whether the row is finite.
  bool put_row(int64_t n, int y, int slot) {
    V total{};
    for (int axis = 0; axis < 2; ++axis) {
      const T* sum = sums_[slot + axis];
      const At* next = run_.row(y);
      out_.put(n, axis, y, [&](int x) FR_LAMBDA {
        const At& at = *next++;
        const V gradient = is_lost(at.x, at.y) ? V{} : load(sum + x);
        return total += gradient, gradient;
      });
    }
    return all(is_finite(total));
  }

  FR_NO_INLINE void redo_with_gaps(int64_t n, int y, int slot) {
    for (int64_t c = 0; c < image_.size[1]; ++c) add_channel<true>(n, c, y, slot);
    put_row(n, y, slot);
  }

  template <bool kGaps>
  void add_channel(int64_t n, int64_t c, int y, int slot) {
    const Frame frame = run_.frame;
    const S* plane = data_of<S>(image_) + index_of(image_, n, c);
    const T* grad = grad_.row(n, c, y);
    T *sum_x = sums_[slot], *sum_y = sums_[slot + 1];
    const At* at = run_.row(y);
    const int later = y + run_.max_rows;
    const Ahead next[] = {run_.next_flow(n, c, y),
                          {args_.grad, n, c, later},
                          {args_.out, n, c + 1 < image_.size[1] ? 0 : 1, y}};
    const int64_t ahead = run_.next_blocks();
    for (int x = 0, width = run_.width; x < width; x += kLanes<T>, ++at) {
      for (const Ahead& row : next) row.fetch(x);
      fetch_block(plane, ahead, *at);
      V along_x = c ? load(sum_x + x) : V{}, along_y = c ? load(sum_y + x) : V{};
      const auto q = load_taps(plane, *at, frame);
      if constexpr (kGaps) {
        add_slopes_with_gaps(q, at->x.fraction, at->y.fraction, load(grad + x), along_x, along_y);
      } else {
        add_slopes(q, at->x.fraction, at->y.fraction, load(grad + x), along_x, along_y);
      }
      store(sum_x + x, along_x), store(sum_y + x, along_y);
    }
  }

  const FrWarp& args_;
  const FrTensor& image_;
  Run<T, At> run_;
  Reader<T> grad_;
  Writer<T> out_;
  Rows<T> sums_;
};

// One thread owns a whole plane of the result, so the sums need no atomics and always repeat.
template <typename T, typename At>
class Scatter {
 public:
  explicit Scatter(const FrWarp& args)
      : args_(args), run_(args, args.out), values_(args.source, run_.width) {}

  void operator()(int64_t n, int first_channel, int last_channel) {
    const FrTensor& out = args_.out;
    const auto plane = [&](int c) { return data_of<T>(out) + index_of(out, n, c); };
    for (int c = first_channel; c < last_channel; ++c) {
      std::fill_n(plane(c), out.size[2] * out.size[3], T(0));
    }
    run_.for_each(n, 0, height_of(args_.flow), [&](int first, int last) {
      for (int c = first_channel; c < last_channel; ++c) {
        for (int y = first; y < last; ++y) add_row(plane(c), n, c, y);
      }
    });
  }

 private:
  void add_row(T* plane, int64_t n, int c, int y) {
    const T* values = values_.row(n, c, y);
    const At* at = run_.row(y);
    const Ahead flow = run_.next_flow(n, c, y), next(args_.source, n, c, y + run_.max_rows);
    const int64_t ahead = run_.next_blocks();
    const Frame frame = run_.frame;
    const bool nearest = args_.mode == FR_NEAREST;
    for (int x = 0, width = run_.width; x < width; x += kLanes<T>, ++at) {
      flow.fetch(x), next.fetch(x), fetch_block(plane, ahead, *at);
      add_shares(plane, *at, frame, load(values + x), nearest, width - x);
    }
  }

  const FrWarp& args_;
  Run<T, At> run_;
  Reader<T> values_;
};

// Runs the Worker for the footprint that the mode and the padding need.
template <template <typename, typename> class Worker, typename S>
void run_bands(const FrWarp& args, Extent extent) {
  using T = Working<S>;
  if (args.mode == FR_BICUBIC) {
    extent.row_cost *= 3;
    return for_each_band<Worker<S, Patch<T>>>(args.context, extent, args);
  }
  args.padding == FR_PAD_REFLECTION
      ? for_each_band<Worker<S, Mirrored<T>>>(args.context, extent, args)
      : for_each_band<Worker<S, Footprint<T>>>(args.context, extent, args);
}

template <template <typename, typename> class Worker>
void sample(const FrWarp& args) {
  const FrTensor& flow = args.flow;
  const Extent extent{flow.size[0], height_of(flow), 8 * flow.size[3] * (args.source.size[1] + 2)};
  with_storage_type(args.source,
                    [&](auto stored) { run_bands<Worker, decltype(stored)>(args, extent); });
}

void scatter(const FrWarp& args) {
  const FrTensor& values = args.source;
  // The bands are of channels, and each locates the pixels anew.
  const Extent extent{values.size[0], int(values.size[1]), 16 * values.size[2] * values.size[3], 1};
  with_working_type(args.out, args.out,
                    [&](auto zero) { run_bands<Scatter, decltype(zero)>(args, extent); });
}

}  // namespace
}  // namespace fr

const char* flowrecon_gather(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::sample<fr::Gather>);
}

const char* flowrecon_flow_gradient(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::sample<fr::FlowGradient>);
}

const char* flowrecon_scatter(const FrWarp* args, int size) {
  return fr::enter(args, size, fr::scatter);
}
