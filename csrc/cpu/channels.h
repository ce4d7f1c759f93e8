// Moves one row of many channels between a tensor and scratch, quickly for planar and for
// channels-last tensors.
#pragma once

#include <vector>

#include "cpu/rows.h"

namespace fr {

// Where scratch keeps the vector of channel c that starts at pixel x.
template <typename T>
struct Slab {
  T* data;
  int64_t channel_step, pixel_step;

  FR_INLINE T* at(int64_t c, int x) const { return data + c * channel_step + x * pixel_step; }
};

// The channels of a tensor, from `first` on, in one row of one sample.
struct ChannelRun {
  int64_t n, first, count;
  int y;
};

// The cache lines that the next row's work will touch. The rows of different channels are short and
// far apart, so a processor does not foresee them. The busy loop fetches a few with each tile.
class Lookahead {
 public:
  void clear() { next_ = end_ = 0; }

  FR_NO_INLINE void add(const FrTensor& t, ChannelRun run) {
    const bool planar = t.stride[3] == 1;
    if (run.y < 0 || run.y >= height_of(t) || (!planar && t.stride[1] != 1)) return;
    const uintptr_t size = element_size(t), step = size * t.stride[planar ? 1 : 3];
    const uintptr_t bytes = size * (planar ? t.size[3] : run.count);
    const size_t pieces = planar ? run.count : t.size[3];
    const size_t most = end_ + pieces * (bytes / kLine + 2);
    if (lines_.size() < most) lines_.resize(most);
    uintptr_t start = uintptr_t(t.data) + size * index_of(t, run.n, run.first, run.y);
    uintptr_t* to = lines_.data() + end_;
    for (size_t piece = 0; piece < pieces; ++piece, start += step) {
      for (uintptr_t line = start / kLine * kLine; line < start + bytes; line += kLine) {
        *to++ = line;
        asm("" : "+r"(line));  // the pieces are too short to gain from vectors
      }
    }
    end_ = to - lines_.data();
  }

  void spread_over(size_t tiles) { share_ = ceil_div(end_, at_least<size_t>(tiles, 1)); }

  FR_INLINE void fetch() {
    const size_t stop = at_most(next_ + share_, end_);
    for (size_t i = next_; i < stop; ++i) prefetch(lines_[i]);
    next_ = stop;
  }

 private:
  static constexpr uintptr_t kLine = 64;
  std::vector<uintptr_t> lines_;
  size_t next_ = 0, end_ = 0, share_ = 0;
};

template <typename T>
class ChannelMover {
  using V = Vec<T>;

 public:
  explicit ChannelMover(const FrTensor& tensor)
      : t_(tensor),
        width_(width_of(tensor)),
        whole_(width_ / kLanes<T> * kLanes<T>),
        planar_(tensor.dtype == kDtype<T> && tensor.stride[3] == 1),
        interleaved_(sizeof(T) == 4 && tensor.dtype == FR_FLOAT32 && tensor.stride[1] == 1 &&
                     tensor.stride[3] < INT32_MAX / kLanes<T>),
        last_(index_of(t_, t_.size[0] - 1, t_.size[1] - 1, t_.size[2] - 1, t_.size[3] - 1)),
        in_tail_(by_lane<Int<V>>([&](int i) { return whole_ + i < width_ ? -1 : 0; })),
        line_(1, width_) {}

  const FrTensor& tensor() const { return t_; }

  // The last vector of each channel is filled up with zeros.
  FR_NO_INLINE void read(ChannelRun run, Slab<T> to) {
    int64_t start = index_of(t_, run.n, run.first, run.y);
    if constexpr (sizeof(T) == 4) {
      if (!planar_ && interleaved_ && run.count >= 4) return read_fours(start, run.count, to);
    }
    const int whole = whole_, padded = whole_vectors<T>(width_);
    for (int64_t c = 0; c < run.count; ++c, start += t_.stride[1]) {
      // The last vector may reach past the row, but never past the tensor.
      const bool in_place = planar_ && start + padded - 1 <= last_;
      if (!in_place) convert_row(t_, start, width_, line_[0]);
      const T* from = in_place ? data_of<T>(t_) + start : line_[0];
      for (int x = 0; x < whole; x += kLanes<T>) store(to.at(c, x), load(from + x));
      if (whole < padded) store(to.at(c, whole), in_tail_ ? load(from + whole) : V{});
    }
  }

  FR_NO_INLINE void write(ChannelRun run, Slab<T> from, T scale) {
    int64_t start = index_of(t_, run.n, run.first, run.y);
    if constexpr (sizeof(T) == 4) {
      if (!planar_ && interleaved_ && run.count >= 4) {
        return write_fours(start, run.count, from, scale);
      }
    }
    const int whole = whole_, width = width_;
    for (int64_t c = 0; c < run.count; ++c, start += t_.stride[1]) {
      T* to = planar_ ? data_of<T>(t_) + start : line_[0];
      for (int x = 0; x < whole; x += kLanes<T>) store(to + x, load(from.at(c, x)) * scale);
      for (int x = whole; x < width; ++x) to[x] = from.at(c, whole)[x - whole] * scale;
      if (!planar_) convert_back(t_, start, to);
    }
  }

 private:
  // Both take four channels at a time. The last four may overlap those before them.
  void read_fours(int64_t start, int64_t count, Slab<float> to) const {
    const int64_t step = t_.stride[3];
    for (int x = 0; x < width_; x += kLanes<T>) {
      int32_t pixels[kLanes<T>];
      for (int i = 0; i < kLanes<T>; ++i) pixels[i] = int32_t(at_most(i, width_ - 1 - x) * step);
      const Ints inside = x < whole_ ? ~Ints{} : in_tail_;
      const float* from = data_of<float>(t_) + start + x * step;
      for (int64_t next = 0; next < count; next += 4) {
        const int64_t c = at_most(next, count - 4);
        Floats four[4];
        load_fours(from + c, pixels, four);
#pragma GCC unroll 8
        for (int k = 0; k < 4; ++k) {
          store(to.at(c + k, x), bit_cast<Floats>(bit_cast<Ints>(four[k]) & inside));
        }
      }
    }
  }

  void write_fours(int64_t start, int64_t count, Slab<float> from, float scale) const {
    const int64_t step = t_.stride[3];
    for (int x = 0; x < width_; x += kLanes<T>) {
      const int pixels = at_most(kLanes<T>, width_ - x);
      float* to = data_of<float>(t_) + start + x * step;
      for (int64_t next = 0; next < count; next += 4) {
        const int64_t c = at_most(next, count - 4);
        Floats four[4];
#pragma GCC unroll 8
        for (int k = 0; k < 4; ++k) four[k] = load(from.at(c + k, x)) * scale;
        transpose_fours(four);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes<T>; ++i) {
          const float* pixel = reinterpret_cast<const float*>(&four[i % 4]) + i / 4 * 4;
          if (i < pixels) memcpy(to + i * step + c, pixel, 4 * sizeof(float));
        }
      }
    }
  }

  const FrTensor& t_;
  int width_, whole_;
  bool planar_, interleaved_;
  int64_t last_;
  Int<V> in_tail_;
  Rows<T> line_;
};

}  // namespace fr
