// Where a flow points in a frame, a vector of pixels at a time, and the pixels around there.
#pragma once

#include "common/resample.h"
#include "cpu/rows.h"

namespace fr {

// A run's footprints stay in the first-level cache, and give each channel a stream to prefetch.
constexpr int kPixelsPerRun = 1024;

// The geometry of the planes that are sampled, or scattered into.
struct Frame {
  int width, height;
  int right, down;  // strides; 0 along a side of one pixel
  bool zeros, reflects;

  Frame(const FrTensor& t, int64_t padding)
      : width(width_of(t)),
        height(height_of(t)),
        right(width > 1 ? int(t.stride[3]) : 0),
        down(height > 1 ? int(t.stride[2]) : 0),
        zeros(padding == FR_PAD_ZEROS),
        reflects(padding == FR_PAD_REFLECTION) {}
};

// The square blocks that one vector of pixels reads. mirrored.h and patch.h build on it.
template <typename T, int kSide = 2>
struct Footprint {
  using V = Vec<T>;
  using I = Int<V>;

  static constexpr int kRows = kSide;

  enum Kind {
    kAdjacent,   // inside the frame and side by side, as under smooth flow
    kScattered,  // inside the frame
    kEdge,       // a tap is outside or a flow is NaN; the blocks are moved into the frame
  };
  Position<V> x, y;
  int32_t block[kLanes<T>];  // the offset of each block's top-left pixel in its plane
  Kind kind;

  // A vector that is not `whole` passes the row's end. It is an edge, so that it can be masked.
  FR_INLINE void place(Position<V> px, Position<V> py, const Frame& f, bool whole) {
    const I first_x = px.tap - (kSide / 2 - 1), first_y = py.tap - (kSide / 2 - 1);
    const I left = clamp(first_x, I{}, I{} + at_least(f.width - kSide, 0));
    const I top = clamp(first_y, I{}, I{} + at_least(f.height - kSide, 0));
    const I blocks = top * f.down + left * f.right;
    const bool inside = f.width >= kSide && f.height >= kSide && whole &&
                        all((left == first_x) & (top == first_y) & ~is_lost(px, py));
    const bool adjacent = f.right == 1 && all(blocks - lane_indices<V>() == blocks[0]);
    x = px, y = py;
    set_blocks(blocks);
    kind = !inside ? kEdge : adjacent ? kAdjacent : kScattered;
  }

  FR_INLINE void set_blocks(I blocks) {
    for (int i = 0; i < kLanes<T>; ++i) block[i] = int32_t(blocks[i]);
  }
};

template <typename T, typename At = Footprint<T>>
class Run {
  using V = Vec<T>;
  using I = Int<V>;

 public:
  const int width, vectors, max_rows;

  Run(const FrWarp& args, const FrTensor& sampled)
      : width(width_of(args.flow)),
        vectors(ceil_div(width, kLanes<T>)),
        max_rows(clamp(kPixelsPerRun / width, 1, height_of(args.flow))),
        frame(sampled, args.padding),
        args_(args),
        u_(args.flow, width),
        v_(args.flow, width),
        footprints_(new At[size_t(vectors) * max_rows]) {}

  // Calls sweep(first, last) for each run of rows, with their footprints located.
  template <typename Sweep>
  FR_INLINE void for_each(int64_t n, int top, int bottom, Sweep sweep) {
    for (first_ = top; first_ < bottom; first_ += max_rows) {
      const int last = at_most(first_ + max_rows, bottom);
      for (int y = first_; y < last; ++y) locate_row(n, y);
      sweep(first_, last);
    }
  }

  At* row(int y) const { return footprints_.get() + size_t(y - first_) * vectors; }

  // The flow of the next run. The first two channels of this one fetch it.
  Ahead next_flow(int64_t n, int64_t c, int y) const {
    return {args_.flow, n, at_most<int64_t>(c, 1), y + max_rows};
  }

  // Under smooth flow, the next run reads this far below the blocks of this one.
  int64_t next_blocks() const { return int64_t{frame.down} * (max_rows + At::kRows - 1); }

  const Frame frame;

 private:
  void locate_row(int64_t n, int y) {
    const T *u = u_.row(n, 0, y), *v = v_.row(n, 1, y);
    const Frame f = frame;
    const bool nearest = args_.mode == FR_NEAREST;
    const int step = args_.purpose != FR_FOR_SAMPLE;  // between the starts of two vectors
    I columns = lane_indices<V>() * step + origin_of(args_.offset, n, 0);
    const I rows = I{} + (y * step + origin_of(args_.offset, n, 1));
    At* to = row(y);
    for (int x = 0, end = width; x < end; x += kLanes<T>, columns += step * kLanes<T>, ++to) {
      to->place(locate(columns, load(u + x), nearest), locate(rows, load(v + x), nearest), f,
                x + kLanes<T> <= end);
    }
  }

  const FrWarp& args_;
  Reader<T> u_, v_;
  std::unique_ptr<At[]> footprints_;
  int first_ = 0;
};

// The two pixels at the top of each block.
template <typename S, typename V>
FR_INLINE void load_block_row(const S* plane, const int32_t* at, int step, V& left, V& right) {
  if constexpr (kIsHalf<S>) {
    asm volatile("" : "+r"(at));  // as in load_pairs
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

// The adjoint of what load_quad does at an edge.
template <typename T, typename V>
FR_INLINE Quad<V> fold_into_frame(Quad<V> q, const Footprint<T>& at, const Frame& frame,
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

// The adjoint of load_quad, for a contiguous plane. Only the first `lanes` count.
template <typename T>
FR_INLINE void add_quad(T* plane, const Footprint<T>& at, const Frame& frame, Quad<Vec<T>> q,
                        int lanes) {
  if (at.kind == at.kAdjacent) {
    T *top = plane + at.block[0], *bottom = top + frame.down;
    accumulate(top, q.top_left), accumulate(bottom, q.bottom_left);
    accumulate(top + 1, q.top_right), accumulate(bottom + 1, q.bottom_right);
    return;
  }
  if (at.kind == at.kEdge) q = fold_into_frame(q, at, frame, lanes);
  if (frame.right == 1) {
    add_pairs(plane, at.block, q.top_left, q.top_right);
    add_pairs(plane + frame.down, at.block, q.bottom_left, q.bottom_right);
    return;
  }
  for (int i = 0; i < kLanes<T>; ++i) {  // a frame of one column
    plane[at.block[i]] += q.top_left[i] + q.top_right[i];
    plane[at.block[i] + frame.down] += q.bottom_left[i] + q.bottom_right[i];
  }
}

template <typename T>
FR_INLINE Quad<Vec<T>> quad_of(Vec<T> value, const Footprint<T>& at, bool nearest) {
  return nearest ? Quad<Vec<T>>{value, {}, {}, {}} : share_out(value, at.x.fraction, at.y.fraction);
}

// Each kind of footprint has these two: the taps that it reads, and the adjoint of interpolating
// them.
template <typename S, typename T>
FR_INLINE Quad<Vec<T>> load_taps(const S* plane, const Footprint<T>& at, const Frame& frame) {
  return load_quad(plane, at, frame);
}

template <typename T>
FR_INLINE void add_shares(T* plane, const Footprint<T>& at, const Frame& frame, Vec<T> value,
                          bool nearest, int lanes) {
  add_quad(plane, at, frame, quad_of(value, at, nearest), lanes);
}

template <typename S, typename T, int kSide>
FR_INLINE void fetch_block(const S* plane, int64_t ahead, const Footprint<T, kSide>& at) {
  prefetch(uintptr_t(plane) + sizeof(S) * uintptr_t(ahead + at.block[0]));
}

}  // namespace fr
