// Launching a kernel over tiles. Nothing here allocates or waits, so a graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include "common/entry.h"
#include "common/tensor.h"

#define FR_DEVICE __device__ __forceinline__

// Pascal has no such qualifier. It only spares a copy of parameters whose address is taken.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define FR_GRID_CONSTANT
#else
#define FR_GRID_CONSTANT __grid_constant__
#endif

namespace fr {

constexpr int kWarp = 32, kWarps = 4;
// What every GPU gives a block without being asked.
constexpr int kSharedBytes = 48 * 1024;

extern __shared__ __align__(16) unsigned char shared_bytes[];

template <typename T>
FR_DEVICE T* shared() {
  return reinterpret_cast<T*>(shared_bytes);
}

// Whether 0 <= i < size, for a size that is not negative.
FR_DEVICE bool is_within(int i, int size) { return unsigned(i) < unsigned(size); }

// Addresses are kept as integers, which may point outside a tensor for as long as they go unused.
template <typename S>
FR_DEVICE S& element_at(uint64_t address) {
#ifdef __CUDA_ARCH__
  return *static_cast<S*>(__cvta_global_to_generic(address));
#else
  return *reinterpret_cast<S*>(address);
#endif
}

// A block is kWarp by kWarps threads, unless its kernel says otherwise.
FR_DEVICE int thread_x() { return static_cast<int>(threadIdx.x); }
FR_DEVICE int thread_y() { return static_cast<int>(threadIdx.y); }
FR_DEVICE int thread_index() { return thread_y() * kWarp + thread_x(); }

// The value of the lane so far to the right, or to the left. Past the warp's end, a lane's own.
template <typename T>
FR_DEVICE T from_right(T value, int distance) {
  return __shfl_down_sync(0xffffffff, value, distance);
}

template <typename T>
FR_DEVICE T from_left(T value, int distance) {
  return __shfl_up_sync(0xffffffff, value, distance);
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed
  throw Failure{cudaGetErrorString(status)};
}

// The threads that keep the device busy. They may choose a tiling, but never a result's rounding.
inline int64_t enough_threads(const FrContext& context) {
  int processors = 0;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, int(context.device)));
  return int64_t{1024} * processors;
}

// Planes of one size, cut into tiles. A block takes one, unless it sums: loops cost registers.
struct Tiling {
  static constexpr int kMostWalked = 128;  // rows, by a strip with its halo

  int64_t planes;
  int height, width;
  int tile_height = kWarps, tile_width = kWarp;
  // Where this launch starts. A grid is at most 65,535 blocks high and deep.
  int64_t first_plane = 0;
  int first_row = 0;

  int rows() const { return ceil_div(height, tile_height); }
  int columns() const { return ceil_div(width, tile_width); }

  // For threads that walk down a strip in steps of a power of 2, and through `halo` rows that are
  // not its own. Tall strips waste the least, as long as there are enough to fill the device.
  int strip_height(const FrContext& context, int threads, int step, int halo) const {
    const int64_t enough = enough_threads(context);
    const auto threads_for = [&](int walked) {
      return planes * columns() * ceil_div(height, walked - halo) * threads;
    };
    int walked = kMostWalked;
    for (int half = walked / 2; half >= step && half > halo; walked = half, half /= 2) {
      // A strip that is mostly halo pays only where each warp has a scheduler to itself.
      if (half >= 2 * halo ? threads_for(walked) >= enough : threads_for(half) > enough / 8) break;
    }
    const int strips = ceil_div(height, walked - halo);
    return ceil_div(ceil_div(height, strips) + halo, step) * step - halo;
  }

  FR_DEVICE int64_t plane() const { return first_plane + blockIdx.z; }
  FR_DEVICE int top() const { return (first_row + int(blockIdx.y)) * tile_height; }
  FR_DEVICE int left() const { return int(blockIdx.x) * tile_width; }
  FR_DEVICE bool has(int y, int x) const { return y >= 0 && y < height && x >= 0 && x < width; }
};

// A block's most threads, and the blocks that a multiprocessor must hold, which caps the registers.
// Turing holds 1,024 threads at most. With 0 blocks ptxas chooses, and may spill to fit more:
// give a number to a kernel for which it does.
template <typename T, int kThreads = kWarp * kWarps, int kBlocks = 0>
struct Bounds {
  static constexpr int kMostThreads = kThreads, kFewestBlocks = sizeof(T) == 8 ? 1 : kBlocks;
};

// A kernel is a struct of its parameters, which stay in constant memory. It derives from Bounds,
// and has a tiling and a call operator.
template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kMostThreads, Kernel::kFewestBlocks)
    run_kernel(const FR_GRID_CONSTANT Kernel kernel) {
  kernel();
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
