// The warp and its two adjoints. Each locates a run of pixels once, then sweeps the channels.
#include "cpu/footprint.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

template <typename S>
class Gather {
  using T = Working<S>;

 public:
  explicit Gather(const FrWarp& args)
      : image_(args.source),
        out_tensor_(args.out),
        unscatter_(args.unscatter != 0),
        run_(args, image_),
        out_(args.out) {}

  void operator()(int64_t n, int top, int bottom) {
    unscatter_ ? fill<true>(n, top, bottom) : fill<false>(n, top, bottom);
  }

 private:
  template <bool kUnscatter>
  void fill(int64_t n, int top, int bottom) {
    const Frame frame = run_.frame;
    run_.for_each(n, top, bottom, [&](int first, int last) {
      for (int64_t c = 0; c < image_.size[1]; ++c) {
        const S* plane = data_of<S>(image_) + index_of(image_, n, c);
        for (int y = first; y < last; ++y) {
          const Footprint<T>* next = run_.row(y);
          const Ahead flow = run_.next_flow(n, c, y), out(out_tensor_, n, c, y + run_.max_rows);
          const int64_t ahead = run_.next_blocks();
          out_.put(n, c, y, [&](int x) FR_LAMBDA {
            const Footprint<T>& at = *next++;
            flow.fetch(x), out.fetch(x), fetch_block(plane, ahead, at);
            const auto q = load_quad(plane, at, frame);
            if constexpr (!kUnscatter) return interpolate(q, at.x.fraction, at.y.fraction);
            return is_lost(at.x, at.y) ? Vec<T>{} : weigh(q, at.x.fraction, at.y.fraction);
          });
        }
      }
    });
  }

  const FrTensor &image_, &out_tensor_;
  bool unscatter_;
  Run<T> run_;
  Writer<T> out_;
};

template <typename S>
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
        for (int y = first; y < last; ++y) add_channel(n, c, y, 2 * (y - first));
      }
      for (int y = first; y < last; ++y) {
        for (int axis = 0; axis < 2; ++axis) {
          const T* sum = sums_[2 * (y - first) + axis];
          const Footprint<T>* next = run_.row(y);
          out_.put(n, axis, y, [&](int x) FR_LAMBDA {
            const Footprint<T>& at = *next++;
            return is_lost(at.x, at.y) ? V{} : load(sum + x);
          });
        }
      }
    });
  }

 private:
  void add_channel(int64_t n, int64_t c, int y, int slot) {
    const Frame frame = run_.frame;
    const S* plane = data_of<S>(image_) + index_of(image_, n, c);
    const T* grad = grad_.row(n, c, y);
    T *sum_x = sums_[slot], *sum_y = sums_[slot + 1];
    const Footprint<T>* at = run_.row(y);
    const int later = y + run_.max_rows;
    const Ahead next[] = {run_.next_flow(n, c, y),
                          {args_.grad, n, c, later},
                          {args_.out, n, c + 1 < image_.size[1] ? 0 : 1, y}};
    const int64_t ahead = run_.next_blocks();
    for (int x = 0, width = run_.width; x < width; x += kLanes<T>, ++at) {
      for (const Ahead& row : next) row.fetch(x);
      fetch_block(plane, ahead, *at);
      V along_x = c ? load(sum_x + x) : V{}, along_y = c ? load(sum_y + x) : V{};
      add_slopes(load_quad(plane, *at, frame), at->x.fraction, at->y.fraction, load(grad + x),
                 along_x, along_y);
      store(sum_x + x, along_x), store(sum_y + x, along_y);
    }
  }

  const FrWarp& args_;
  const FrTensor& image_;
  Run<T> run_;
  Reader<T> grad_;
  Writer<T> out_;
  Rows<T> sums_;
};

// One thread owns a whole plane of the result, so the sums need no atomics and always repeat.
template <typename T>
class Scatter {
  using V = Vec<T>;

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
    const Footprint<T>* at = run_.row(y);
    const Ahead flow = run_.next_flow(n, c, y), next(args_.source, n, c, y + run_.max_rows);
    const int64_t ahead = run_.next_blocks();
    const Frame frame = run_.frame;
    const bool nearest = args_.nearest != 0;
    for (int x = 0, width = run_.width; x < width; x += kLanes<T>, ++at) {
      flow.fetch(x), next.fetch(x), fetch_block(plane, ahead, *at);
      const V value = load(values + x);
      Quad<V> q =
          nearest ? Quad<V>{value, {}, {}, {}} : share_out(value, at->x.fraction, at->y.fraction);
      if (at->kind == at->kAdjacent) {
        T *top = plane + at->block[0], *bottom = top + frame.down;
        accumulate(top, q.top_left), accumulate(bottom, q.bottom_left);
        accumulate(top + 1, q.top_right), accumulate(bottom + 1, q.bottom_right);
        continue;
      }
      if (at->kind == at->kEdge) q = fold_into_frame(q, *at, frame, width - x);
      if (frame.right == 1) {
        add_pairs(plane, at->block, q.top_left, q.top_right);
        add_pairs(plane + frame.down, at->block, q.bottom_left, q.bottom_right);
        continue;
      }
      for (int i = 0; i < kLanes<T>; ++i) {  // a frame of one column
        plane[at->block[i]] += q.top_left[i] + q.top_right[i];
        plane[at->block[i] + frame.down] += q.bottom_left[i] + q.bottom_right[i];
      }
    }
  }

  // The adjoint of what load_quad does at an edge.
  static FR_INLINE Quad<V> fold_into_frame(Quad<V> q, const Footprint<T>& at, const Frame& frame,
                                           int lanes) {
    const auto unused = is_lost(at.x, at.y) | (lane_indices<V>() >= lanes);
    q = {unused ? V{} : q.top_left, unused ? V{} : q.top_right, unused ? V{} : q.bottom_left,
         unused ? V{} : q.bottom_right};
    if (frame.zeros) q = zero_outside(q, at.x.tap, at.y.tap, frame.width, frame.height);
    const auto fold = [](V& low, V& high, Int<V> tap, int size) FR_LAMBDA {
      const V both = low + high;
      low = tap < 0 ? both : (tap >= size - 1 ? V{} : low);
      high = tap < 0 ? V{} : (tap >= size - 1 ? both : high);
    };
    fold(q.top_left, q.top_right, at.x.tap, frame.width);
    fold(q.bottom_left, q.bottom_right, at.x.tap, frame.width);
    fold(q.top_left, q.bottom_left, at.y.tap, frame.height);
    fold(q.top_right, q.bottom_right, at.y.tap, frame.height);
    return q;
  }

  const FrWarp& args_;
  Run<T> run_;
  Reader<T> values_;
};

template <template <typename> class Worker>
void sample(const FrWarp& args) {
  const FrTensor& flow = args.flow;
  const Extent extent{flow.size[0], height_of(flow), 8 * flow.size[3] * (args.source.size[1] + 2)};
  with_storage_type(args.source, [&](auto stored) {
    for_each_band<Worker<decltype(stored)>>(args.context, extent, args);
  });
}

void scatter(const FrWarp& args) {
  const FrTensor& values = args.source;
  // The bands are of channels, and each locates the pixels anew.
  const Extent extent{values.size[0], int(values.size[1]), 16 * values.size[2] * values.size[3], 1};
  with_working_type(args.out, args.out, [&](auto zero) {
    for_each_band<Scatter<decltype(zero)>>(args.context, extent, args);
  });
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
