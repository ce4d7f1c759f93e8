// Enough of CUDA for g++ to compile csrc/cuda, and for the tests to run it on CPU tensors.
//
// This proves indexing, maths and the placing of barriers. Streams and speed need a real GPU.
#pragma once

#include <stddef.h>
#include <string.h>

#define __global__
#define __device__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CUDART_VERSION 13000

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned a = 1, unsigned b = 1, unsigned c = 1) : x(a), y(b), z(c) {}
};

// One launch runs at a time, and one of its threads.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidDevice,
  cudaErrorInvalidConfiguration,
  cudaErrorIllegalAddress,
  cudaErrorLaunchFailure
};
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrMultiProcessorCount
};
using cudaStream_t = struct CUstream*;

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaMemsetAsync(void* data, int value, size_t size, cudaStream_t stream);

void __syncthreads();
void __syncwarp();

namespace emulator {
// What each thread runs. A std::function for every kernel would take longer to compile.
struct Thread {
  void (*call)(const Thread&);
  void (*kernel)();
  const void* params;
};

template <typename Params>
void call(const Thread& thread) {
  reinterpret_cast<void (*)(Params)>(thread.kernel)(*static_cast<const Params*>(thread.params));
}

cudaError_t run_grid(const Thread& thread, dim3 grid, dim3 block, size_t shared);
cudaError_t launch(const Thread& thread, dim3 grid, dim3 block, size_t shared, cudaStream_t stream);
double shuffle(double value, int offset);
unsigned ballot(bool vote);
}  // namespace emulator

template <typename Function, typename Params>
cudaError_t cudaLaunchKernel(void (*kernel)(Params), dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  const emulator::Thread thread{emulator::call<Params>, reinterpret_cast<void (*)()>(kernel),
                                arguments[0]};
  return emulator::launch(thread, grid, block, shared, stream);
}

template <typename T>
T __shfl_down_sync(unsigned, T value, int distance) {
  return static_cast<T>(emulator::shuffle(value, distance));
}

template <typename T>
T __shfl_up_sync(unsigned, T value, int distance) {
  return static_cast<T>(emulator::shuffle(value, -distance));
}

// These two are for blocks that are a warp wide.
template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  return static_cast<T>(emulator::shuffle(value, lane - int(threadIdx.x)));
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, int(threadIdx.x) ^ bits);
}

inline unsigned __ballot_sync(unsigned, bool vote) { return emulator::ballot(vote); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }

template <typename T>
void atomicAdd(T* to, T value) {
  *to += value;
}
