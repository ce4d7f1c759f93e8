// What the kernels of RAFT's lookup share.
//
// A warp takes a group of 2x4 pixels, and keeps their rows of the table, or of its gradient, in
// registers. Its lanes share out the channels. So every other row that it reads is one coalesced
// load, which feeds eight products. The four warps of a block are neighbours, and meet in the
// first-level cache, but never wait for each other.
#pragma once

#include "common/lookup.h"
#include "cuda/line.cuh"

namespace fr {

constexpr int kGroupHeight = 2, kGroupWidth = 4, kGroup = kGroupHeight * kGroupWidth;
constexpr int kTileHeight = 2 * kGroupHeight, kTileWidth = 2 * kGroupWidth;
// Rows that are loaded together. Outside the products, as many lanes share the work of a pixel.
constexpr int kStep = kWarp / kGroup;
constexpr unsigned kAllLanes = 0xffffffff;

// The shuffle tells the compiler that all lanes agree, so that it expects no divergence.
FR_DEVICE int own_warp() { return __shfl_sync(kAllLanes, thread_y(), 0); }
FR_DEVICE int own_member() { return thread_x() / kStep; }
FR_DEVICE int own_step() { return thread_x() % kStep; }

template <typename T>
FR_DEVICE T exchange(T value, int lane_bits) {
  return __shfl_xor_sync(kAllLanes, value, lane_bits);
}

// What one instruction loads.
template <typename T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);

  T at[kSize];
};

// The K packs that a lane has of each row, within one chunk of the channels.
template <typename T, int K>
struct Share {
  static constexpr int kChunk = K * kWarp * Pack<T>::kSize;

  int64_t pitch;  // in bytes, as the offsets are
  int64_t offsets[K];
  bool present[K];  // a pack past the row's end reads the last one instead

  FR_DEVICE Share(int channels, int chunk) : pitch(int64_t{channels} * sizeof(T)) {
    FR_UNROLL for (int k = 0; k < K; ++k) {
      const int c = chunk * kChunk + (k * kWarp + thread_x()) * Pack<T>::kSize;
      present[k] = c < channels;
      offsets[k] = int64_t{at_most(c, channels - Pack<T>::kSize)} * sizeof(T);
    }
  }

  // The addresses of the lane's packs in one row, from which later rows are reached.
  FR_DEVICE Run<uint64_t, K> start(const T* table, int64_t row) const {
    return run_of<K>([&](int k) { return uint64_t(table) + row * pitch + offsets[k]; });
  }

  FR_DEVICE Run<Pack<T>, K> read(const Run<uint64_t, K>& first, int row) const {
    return run_of<K>([&](int k) { return element_at<const Pack<T>>(at(first[k], row)); });
  }

  FR_DEVICE uint64_t at(uint64_t first, int row) const {
    return advance(first, row, unsigned(pitch));
  }
};

// The pixels of a hull, row by row.
class Raster {
 public:
  FR_DEVICE explicit Raster(const Box& hull)
      : hull_(hull), reciprocal_(ceil_div(1u << kShift, unsigned(hull.width()))) {}

  FR_DEVICE int count() const { return hull_.area(); }
  FR_DEVICE int y(int i) const { return hull_.top + down(i); }
  FR_DEVICE int x(int i) const { return hull_.left + i - down(i) * hull_.width(); }

  // The pixel's number in a frame. An i past the end gives the last.
  FR_DEVICE int pixel(int i, int width) const {
    i = at_most(i, count() - 1);
    return hull_.top * width + hull_.left + i + down(i) * (width - hull_.width());
  }

 private:
  // Exact for the hull of eight windows of radius 12.
  static constexpr int kShift = 22;

  FR_DEVICE int down(int i) const { return int(unsigned(i) * reciprocal_ >> kShift); }

  Box hull_;
  unsigned reciprocal_;
};

// The parameters that all of the kernels have.
template <typename T, int K>
struct Lookup : Bounds<T, kWarp * kWarps, 3> {
  FrTensor flow, grad;
  const T* table;
  int64_t rows;
  int height, width, channels, chunks, levels, radius, side;
  Tiling tiling;

  // `warp_size` is the shared memory of a warp. Where four do not fit, a block is one warp.
  Lookup(const FrLookup& args, int64_t planes, size_t warp_size)
      : flow(args.flow),
        grad(args.grad),
        table(data_of<T>(args.table)),
        rows(args.table.size[1]),
        height(height_of(flow)),
        width(width_of(flow)),
        channels(int(args.table.size[2])),
        chunks(count_chunks(args)),
        levels(int(args.levels)),
        radius(int(args.radius)),
        side(2 * radius + 2),
        tiling{flow.size[0] * planes, height, width, kTileHeight, kTileWidth},
        warp_bytes(int(warp_size)) {
    if (kWarps * warp_size <= kSharedBytes) return;
    tiling.tile_height = kGroupHeight, tiling.tile_width = kGroupWidth, warps = 1;
  }

  static int count_chunks(const FrLookup& args) {
    return int(ceil_div<int64_t>(args.table.size[2], Share<T, K>::kChunk));
  }

  static size_t windows_size(const FrLookup& args) {
    return kGroup * (2 * args.radius + 2) * (2 * args.radius + 2) * sizeof(T);
  }

  template <typename Kernel>
  static void launch(const Stream& stream, const Kernel& kernel) {
    stream.launch(kernel, kernel.warps * kernel.warp_bytes, dim3(kWarp, kernel.warps));
  }

  template <typename Memory>
  FR_DEVICE Memory& warp_memory() const {
    return *reinterpret_cast<Memory*>(shared<unsigned char>() + own_warp() * warp_bytes);
  }

  // The warp's group, in a block that starts at this corner.
  static FR_DEVICE Box group_at(int top, int left) {
    const int warp = own_warp();
    top += warp / 2 * kGroupHeight, left += warp % 2 * kGroupWidth;
    return {left, top, left + kGroupWidth, top + kGroupHeight};
  }

  FR_DEVICE Window<T> window_at(int64_t n, int level, int y, int x) const {
    if (y >= height || x >= width) return {};
    const T* u = data_of<T>(flow) + index_of(flow, n, 0, y, x);
    return {x, y, *u, u[flow.stride[1]], level, radius};
  }

  // Publishes the part of each member's window that lies in the level, and says which have one.
  FR_DEVICE unsigned share_boxes(const Window<T>& window, const Level& level, Box* boxes) const {
    const Box box = window.box(side) & level.frame();
    if (own_step() == 0) boxes[own_member()] = box;
    __syncwarp();
    return __ballot_sync(kAllLanes, thread_x() < kGroup && !boxes[thread_x() % kGroup].is_empty());
  }

  // Where a pixel of the level lies in a window, or -1.
  FR_DEVICE int element_of(int left, int top, int y, int x) const {
    return is_within(x - left, side) && is_within(y - top, side) ? (x - left) * side + y - top : -1;
  }

  int warps = kWarps, warp_bytes;
};

// Calls run with the table's type, and the packs of a row that a lane takes.
template <typename Run>
void with_share(const FrTensor& table, Run run) {
  if (uintptr_t(table.data) % 16) throw Failure{"the table is not aligned to 16 bytes"};
  if (table.dtype == FR_FLOAT64) return run(double{}, std::integral_constant<int, 2>{});
  table.size[2] > Share<float, 1>::kChunk ? run(float{}, std::integral_constant<int, 2>{})
                                          : run(float{}, std::integral_constant<int, 1>{});
}

void add_table_gradient(const FrLookup& args, const Stream& stream);

}  // namespace fr
