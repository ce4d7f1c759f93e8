// The mask and the sums, which every loss kernel treats alike. Sums use no atomics, so they repeat.
#pragma once

#include "cuda/line.cuh"

namespace fr {

// The tensors of an FrLoss, for a kernel that computes in T.
template <typename T>
struct Loss {
  Strided<T> x, y, grad, map, partials, grad_x, grad_y;
  Strided<T, true> mask;
  int64_t channels;
  bool summed;  // whether grad is that of each sample's total, and not of a map

  Loss(const FrLoss& loss)
      : x(loss.x),
        y(loss.y),
        grad(loss.grad),
        map(loss.map),
        partials(loss.partials),
        grad_x(loss.grad_x),
        grad_y(loss.grad_y),
        mask(loss.mask),
        channels(loss.x.size[1]),
        summed(loss.grad.size[1] * loss.grad.size[2] * loss.grad.size[3] == 1) {}

  // A total's gradient. As on a CPU, it scales the finished gradient, and so hides no NaN.
  FR_DEVICE T factor(int64_t n) const {
    return grad.column(n, 0, 0).template fetch<1>().values()[0];
  }

  template <int N>
  FR_DEVICE Run<T, N> masks(int64_t n, int column, const Run<int, N>& rows) const {
    if (!mask) return run_of<N>([](int) { return T(1); });
    return mask.column(n, 0, column).fetch(rows).values();
  }
};

// One thread's part of a sample's two sums.
template <typename T>
struct Sums {
  T total = 0, weight = 0;

  // Masks a run of the map that starts at (y, x), then sums and writes the first `count`.
  template <int N>
  FR_DEVICE void put(const Loss<T>& loss, int64_t n, int64_t c, int y, int x, int count,
                     Run<T, N> values, const Run<T, N>& masks) {
    FR_UNROLL for (int k = 0; k < N; ++k) values[k] = weighted(masks[k], values[k]);
    count >= N ? add(values, masks, N) : add(values, masks, count);
    if (loss.map) loss.map.column(n, c, x, y).store(values, count);
  }

  template <int N>
  FR_DEVICE void add(const Run<T, N>& values, const Run<T, N>& masks, int count) {
    Sums run;
    FR_UNROLL for (int k = 0; k < N; ++k) {
      if (k < count) run.total += values[k], run.weight += masks[k];
    }
    total += run.total, weight += run.weight;
  }

  // Lane 0 gets the warp's sums.
  FR_DEVICE void join_warp() {
    FR_UNROLL for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      total += from_right(total, distance), weight += from_right(weight, distance);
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

// Calls visit(n, top, left, sums) for the block's share of a sample's tiles, and leaves one pair of
// partial sums.
template <typename T, typename Visit>
FR_DEVICE void map_and_sum(const Loss<T>& loss, const Tiling& tiling, Visit visit) {
  const int64_t n = tiling.plane();
  const int down = int(gridDim.y) * tiling.tile_height, right = int(gridDim.x) * tiling.tile_width;
  Sums<T> sums;
  FR_NO_UNROLL for (int top = tiling.top(); top < tiling.height; top += down) {
    FR_NO_UNROLL for (int left = tiling.left(); left < tiling.width; left += right) {
      visit(n, top, left, sums);
    }
  }
  sums.join_block();
  if (thread_index() != 0) return;
  const int block = int(blockIdx.y * gridDim.x + blockIdx.x);
  loss.partials.column(n, block, 0).store(Run<T, 2>{{sums.total, sums.weight}});
}

// The call operator of a kernel whose visit(n, top, left, sums) serves both passes.
template <bool kBackward, typename T, typename Kernel>
FR_DEVICE void visit_tiles(const Loss<T>& loss, const Kernel& kernel) {
  const Tiling& tiling = kernel.tiling;
  if constexpr (kBackward) {
    Sums<T> unused;
    kernel.visit(tiling.plane(), tiling.top(), tiling.left(), unused);
  } else {
    map_and_sum(loss, tiling, [&](int64_t n, int top, int left, Sums<T>& sums) {
      kernel.visit(n, top, left, sums);
    });
  }
}

// One warp adds up the partial sums of each sample.
struct Finish : Bounds<double, kWarp> {
  FrTensor partials, total, weight;
  Tiling tiling;
  int blocks;

  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    const Sums<double> sums = partials.dtype == FR_FLOAT64 ? add<double>(n) : add<float>(n);
    if (thread_x() != 0) return;
    if (total.data) write(total, index_of(total, n, 0), sums.total);
    write(weight, index_of(weight, n, 0), sums.weight);
  }

  template <typename T>
  FR_DEVICE Sums<double> add(int64_t n) const {
    Sums<double> sums;
    for (int i = thread_x(); i < blocks; i += kWarp) {
      sums.total += data_of<T>(partials)[index_of(partials, n, i, 0)];
      sums.weight += data_of<T>(partials)[index_of(partials, n, i, 1)];
    }
    sums.join_warp();
    return sums;
  }
};

// Launches a kernel that calls map_and_sum, and then finishes its sums. The grid depends on the
// size of a sample alone, so its sums do not depend on the batch.
template <typename Kernel>
void launch_forward(const FrLoss& loss, const Kernel& kernel, size_t shared_size = 0) {
  const Stream stream(loss.context);
  const int blocks = int(loss.partials.size[1]), columns = at_most(kernel.tiling.columns(), blocks);
  const int rounds = ceil_div(kernel.tiling.rows(), blocks / columns);
  const int rows = ceil_div(kernel.tiling.rows(), rounds);
  shared_size = at_least(shared_size, kWarps * sizeof(Sums<double>));
  stream.launch_grid(kernel, rows, columns, shared_size, {kWarp, kWarps});
  const Tiling samples{loss.x.size[0], 1, 1};
  stream.launch(Finish{{}, loss.partials, loss.total, loss.weight, samples, rows * columns}, 0,
                kWarp);
}

}  // namespace fr
