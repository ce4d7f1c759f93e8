// Launching a kernel over tiles. Nothing here allocates or waits, so a graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include "common/entry.h"
#include "common/tensor.h"

#define FR_DEVICE __device__ __forceinline__

namespace fr {

constexpr int kWarp = 32, kThreads = 256, kWarps = kThreads / kWarp;
// What every GPU gives a block without being asked.
constexpr int kSharedBytes = 48 * 1024;

extern __shared__ __align__(16) unsigned char shared_bytes[];

template <typename T>
FR_DEVICE T* shared() {
  return reinterpret_cast<T*>(shared_bytes);
}

// A block is kWarp by kWarps threads, unless its kernel says otherwise.
FR_DEVICE int thread_x() { return static_cast<int>(threadIdx.x); }
FR_DEVICE int thread_y() { return static_cast<int>(threadIdx.y); }
FR_DEVICE int thread_index() { return thread_y() * kWarp + thread_x(); }

// Planes of one size, cut into tiles. A block takes one, unless it sums: loops cost registers.
struct Tiling {
  int64_t planes;
  int height, width;
  int tile_height = kWarps, tile_width = kWarp;
  // Where this launch starts. A grid is at most 65,535 blocks high and deep.
  int64_t first_plane = 0;
  int first_row = 0;

  int rows() const { return ceil_div(height, tile_height); }
  int columns() const { return ceil_div(width, tile_width); }

  FR_DEVICE int64_t plane() const { return first_plane + blockIdx.z; }
  FR_DEVICE int top() const { return (first_row + int(blockIdx.y)) * tile_height; }
  FR_DEVICE int left() const { return int(blockIdx.x) * tile_width; }
  FR_DEVICE bool has(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
};

// The block shares out the cells of a rectangle, and calls visit(row, column) for each.
template <typename Visit>
FR_DEVICE void for_each_cell(int rows, int columns, Visit visit) {
  for (int i = thread_index(); i < rows * columns; i += kThreads) visit(i / columns, i % columns);
}

// A kernel is a struct of its parameters, which stay in constant memory, with a call operator.
template <typename Kernel>
__global__ void __launch_bounds__(kThreads, 2) run_kernel(const __grid_constant__ Kernel kernel) {
  kernel();
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed
  throw Failure{cudaGetErrorString(status)};
}

// Selects the tensors' device for as long as it lives.
class Stream {
 public:
  explicit Stream(const FrContext& context)
      : stream_(static_cast<cudaStream_t>(context.stream)), device_(int(context.device)) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~Stream() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  Stream(const Stream&) = delete;

  // A block for each tile of kernel.tiling.
  template <typename Kernel>
  void launch(const Kernel& kernel, size_t shared_size = 0, dim3 block = {kWarp, kWarps}) const {
    launch_grid(kernel, kernel.tiling.rows(), kernel.tiling.columns(), shared_size, block);
  }

  template <typename Kernel>
  void launch_grid(Kernel kernel, int rows, int columns, size_t shared_size, dim3 block) const {
    constexpr int kMost = 65535;
    Tiling& t = kernel.tiling;
    void* arguments[] = {&kernel};
    for (t.first_plane = 0; t.first_plane < t.planes; t.first_plane += kMost) {
      const auto planes = unsigned(at_most<int64_t>(t.planes - t.first_plane, kMost));
      for (t.first_row = 0; t.first_row < rows; t.first_row += kMost) {
        const dim3 grid(columns, at_most(rows - t.first_row, kMost), planes);
        // CUDA 12.4 cannot deduce the kernel's type.
        check(cudaLaunchKernel<void(Kernel)>(run_kernel<Kernel>, grid, block, arguments,
                                             shared_size, stream_));
      }
    }
  }

  void zero(void* data, size_t size) const { check(cudaMemsetAsync(data, 0, size, stream_)); }

 private:
  cudaStream_t stream_;
  int device_, previous_ = 0;
};

}  // namespace fr
