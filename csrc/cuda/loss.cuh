// The mask and the sums, which every loss kernel treats alike. Sums use no atomics, so they repeat.
#pragma once

#include "cuda/access.cuh"

namespace fr {

template <typename T>
FR_DEVICE T mask_at(const FrLoss& loss, int64_t n, int y, int x) {
  return loss.mask.data ? read<T>(loss.mask, index_of(loss.mask, n, 0, y, x)) : T(1);
}

// One thread's part of a sample's two sums.
template <typename T>
struct Sums {
  T total = 0, weight = 0;

  // Lane 0 gets the warp's sums.
  FR_DEVICE void join_warp() {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      total += __shfl_down_sync(0xffffffff, total, distance);
      weight += __shfl_down_sync(0xffffffff, weight, distance);
    }
  }

  // Thread 0 gets the block's sums. Overwrites the start of shared memory.
  FR_DEVICE void join_block() {
    Sums* warps = shared<Sums>();
    join_warp();
    __syncthreads();
    if (thread_x() == 0) warps[thread_y()] = *this;
    __syncthreads();
    if (thread_index() == 0) {
      for (int i = 1; i < kWarps; ++i) total += warps[i].total, weight += warps[i].weight;
    }
  }
};

// Calls visit(n, top, left, put) for the block's share of a sample's tiles, and leaves one pair of
// partial sums. put(c, y, x, value, mask) takes a value of the map.
template <typename A, typename Visit>
FR_DEVICE void map_and_sum(const FrLoss& loss, const Tiling& tiling, Visit visit) {
  using T = typename A::Type;
  const int64_t n = tiling.plane();
  const int down = int(gridDim.y) * tiling.tile_height, right = int(gridDim.x) * tiling.tile_width;
  Sums<T> sums;
  const auto put = [&](int64_t c, int y, int x, T value, T mask) {
    if (loss.map.data) A::put(loss.map, n, c, y, x, value * mask);
    sums.total += value * mask, sums.weight += mask;
  };
  for (int top = tiling.top(); top < tiling.height; top += down) {
    for (int left = tiling.left(); left < tiling.width; left += right) visit(n, top, left, put);
  }
  sums.join_block();
  if (thread_index() != 0) return;
  const int64_t block = blockIdx.y * gridDim.x + blockIdx.x;
  A::put(loss.partials, n, block, 0, 0, sums.total);
  A::put(loss.partials, n, block, 1, 0, sums.weight);
}

// One warp adds up the partial sums of each sample.
struct Finish {
  FrTensor partials, total, weight;
  Tiling tiling;
  int blocks;

  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    Sums<double> sums;
    for (int i = thread_x(); i < blocks; i += kWarp) {
      sums.total += read<double>(partials, index_of(partials, n, i, 0));
      sums.weight += read<double>(partials, index_of(partials, n, i, 1));
    }
    sums.join_warp();
    if (thread_x() != 0) return;
    if (total.data) write(total, index_of(total, n, 0), sums.total);
    write(weight, index_of(weight, n, 0), sums.weight);
  }
};

// Launches a kernel that calls map_and_sum, and then finishes its sums.
template <typename Kernel>
void launch_forward(const FrLoss& loss, const Kernel& kernel, size_t shared_size = 0) {
  const Stream stream(loss.context);
  const int blocks = int(loss.partials.size[1]), columns = at_most(kernel.tiling.columns(), blocks);
  const int rows = at_most(kernel.tiling.rows(), blocks / columns);
  shared_size = at_least(shared_size, kWarps * sizeof(Sums<double>));
  stream.launch_grid(kernel, rows, columns, shared_size, {kWarp, kWarps});
  const Tiling samples{loss.x.size[0], 1, 1};
  stream.launch(Finish{loss.partials, loss.total, loss.weight, samples, rows * columns}, 0, kWarp);
}

}  // namespace fr
