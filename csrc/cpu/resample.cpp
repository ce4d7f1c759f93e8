// The warp and its two adjoints. Each locates a run of pixels once, then sweeps the channels.
#include "common/resample.h"

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

// A run's footprints stay in the first-level cache, and give each channel a stream to prefetch.
constexpr int kPixelsPerRun = 1024;

// The 2x2 blocks that one vector of pixels reads.
template <typename T>
struct Footprint {
  enum Kind {
    kAdjacent,   // inside the frame and side by side, as under smooth flow
    kScattered,  // inside the frame
    kEdge,       // a tap is outside or a flow is NaN; the blocks are moved into the frame
  };
  Position<Vec<T>> x, y;
  int32_t block[kLanes<T>];  // the offset of each block's top-left pixel in its plane
  Kind kind;
};

// The geometry of the planes that are sampled, or scattered into.
struct Frame {
  int width, height;
  int right, down;  // strides; 0 along a side of one pixel
  bool zeros;

  Frame(const FrTensor& t, bool zero_padding)
      : width(width_of(t)),
        height(height_of(t)),
        right(width > 1 ? int(t.stride[3]) : 0),
        down(height > 1 ? int(t.stride[2]) : 0),
        zeros(zero_padding) {}
};

template <typename T>
class Run {
  using V = Vec<T>;
  using I = Int<V>;

 public:
  const int width, vectors, max_rows;

  Run(const FrWarp& args, const FrTensor& sampled)
      : width(width_of(args.flow)),
        vectors(ceil_div(width, kLanes<T>)),
        max_rows(clamp(kPixelsPerRun / width, 1, height_of(args.flow))),
        frame(sampled, args.zeros != 0),
        args_(args),
        u_(args.flow, width),
        v_(args.flow, width),
        footprints_(new Footprint<T>[size_t(vectors) * max_rows]) {}

  // Calls sweep(first, last) for each run of rows, with their footprints located.
  template <typename Sweep>
  FR_INLINE void for_each(int64_t n, int top, int bottom, Sweep sweep) {
    for (first_ = top; first_ < bottom; first_ += max_rows) {
      const int last = at_most(first_ + max_rows, bottom);
      for (int y = first_; y < last; ++y) locate_row(n, y);
      sweep(first_, last);
    }
  }

  Footprint<T>* row(int y) const { return footprints_.get() + size_t(y - first_) * vectors; }

  // The flow of the next run. The first two channels of this one fetch it.
  Ahead next_flow(int64_t n, int64_t c, int y) const {
    return {args_.flow, n, at_most<int64_t>(c, 1), y + max_rows};
  }

  // Under smooth flow, the next run reads this far below the blocks of this one.
  int64_t next_blocks() const { return int64_t{frame.down} * (max_rows + 1); }

  const Frame frame;

 private:
  void locate_row(int64_t n, int y) {
    const T *u = u_.row(n, 0, y), *v = v_.row(n, 1, y);
    const Frame f = frame;
    const bool nearest = args_.nearest != 0;
    const I lanes = lane_indices<V>(), columns = lanes + origin_of(args_.offset, n, 0);
    const I rows = I{} + (y + origin_of(args_.offset, n, 1));
    const I last_x = I{} + at_least(f.width - 2, 0), last_y = I{} + at_least(f.height - 2, 0);
    const bool has_blocks = f.width > 1 && f.height > 1;
    Footprint<T>* to = row(y);
    for (int x = 0, end = width; x < end; x += kLanes<T>, ++to) {
      const auto px = locate(columns + x, load(u + x), nearest);
      const auto py = locate(rows, load(v + x), nearest);
      const I left = clamp(px.tap, I{}, last_x), top = clamp(py.tap, I{}, last_y);
      const I block = top * f.down + left * f.right;
      // Lanes past the row's end count as edges, so that they scatter nothing.
      const bool inside = has_blocks && x + kLanes<T> <= end &&
                          all((left == px.tap) & (top == py.tap) & ~is_lost(px, py));
      const bool adjacent = f.right == 1 && all(block - lanes == block[0]);
      to->x = px, to->y = py;
      for (int i = 0; i < kLanes<T>; ++i) to->block[i] = int32_t(block[i]);
      to->kind = !inside ? to->kEdge : adjacent ? to->kAdjacent : to->kScattered;
    }
  }

  const FrWarp& args_;
  Reader<T> u_, v_;
  std::unique_ptr<Footprint<T>[]> footprints_;
  int first_ = 0;
};

// The two pixels at the top of each block.
template <typename S, typename V>
FR_INLINE void load_block_row(const S* plane, const int32_t* at, int step, V& left, V& right) {
  if constexpr (kIsHalf<S>) {
    const auto both = [&](int i) FR_LAMBDA { return load_as<int32_t>(plane + at[i]); };
    const auto each = [&](int i) FR_LAMBDA {
      return int32_t(plane[at[i]].bits | uint32_t(plane[at[i] + step].bits) << 16);
    };
    const Ints pairs = step == 1 ? by_lane<Ints>(both) : by_lane<Ints>(each);
    left = S::template decode<V>(pairs & 0xffff);
    right = S::template decode<V>((pairs >> 16) & 0xffff);
  } else {
    if (step == 1) return load_pairs(plane, at, left, right);
    left = by_lane<V>([&](int i) FR_LAMBDA { return plane[at[i]]; });
    right = by_lane<V>([&](int i) FR_LAMBDA { return plane[at[i] + step]; });
  }
}

template <typename S, typename T = Working<S>, typename V = Vec<T>>
FR_INLINE Quad<V> load_quad(const S* plane, const Footprint<T>& at, const Frame& frame) {
  if (at.kind == at.kAdjacent) {
    const S *top = plane + at.block[0], *bottom = top + frame.down;
    return {load_widened(top), load_widened(top + 1), load_widened(bottom),
            load_widened(bottom + 1)};
  }
  Quad<V> q;
  load_block_row(plane, at.block, frame.right, q.top_left, q.top_right);
  load_block_row(plane + frame.down, at.block, frame.right, q.bottom_left, q.bottom_right);
  if (at.kind == at.kScattered) return q;

  // Beyond a side of the frame, both taps are the block's pixel on that side.
  const auto before = at.x.tap < 0, after = at.x.tap >= frame.width - 1;
  q = {after ? q.top_right : q.top_left, before ? q.top_left : q.top_right,
       after ? q.bottom_right : q.bottom_left, before ? q.bottom_left : q.bottom_right};
  const auto above = at.y.tap < 0, below = at.y.tap >= frame.height - 1;
  q = {below ? q.bottom_left : q.top_left, below ? q.bottom_right : q.top_right,
       above ? q.top_left : q.bottom_left, above ? q.top_right : q.bottom_right};
  return frame.zeros ? zero_outside(q, at.x.tap, at.y.tap, frame.width, frame.height) : q;
}

template <typename S, typename T>
FR_INLINE void fetch_block(const S* plane, int64_t ahead, const Footprint<T>& at) {
  prefetch(uintptr_t(plane) + sizeof(S) * uintptr_t(ahead + at.block[0]));
}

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
