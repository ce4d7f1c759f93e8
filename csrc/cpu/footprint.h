// Where a flow points in a frame, a vector of pixels at a time, and the pixels around there.
#pragma once

#include "common/resample.h"
#include "cpu/rows.h"

namespace fr {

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

}  // namespace fr
