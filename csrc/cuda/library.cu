#include <cuda_runtime.h>

#include "flowrecon.h"

// nvcc lists the architectures that it compiles for, oldest first, as ten times their capability.
#ifndef __CUDA_ARCH_LIST__
#define __CUDA_ARCH_LIST__ 750
#endif
constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};

int flowrecon_abi_version() { return FR_ABI_VERSION; }

// Makes no context, which would take memory on a GPU that this process may never use.
const char* flowrecon_probe() {
  int driver = 0, devices = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver was found";
  }
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return "the NVIDIA driver is older than the nvcc that built the kernels; update the driver, "
           "or reinstall flowrecon with an older nvcc";
  }
  if (const cudaError_t status = cudaGetDeviceCount(&devices)) return cudaGetErrorString(status);
  for (int device = 0; device < devices; ++device) {
    int major = 0, minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    if (major < 6) {
      return "a GPU is older than Pascal; hide it with CUDA_VISIBLE_DEVICES to use the others";
    }
    if (100 * major + 10 * minor < kArchitectures[0]) {
      return "a GPU is older than Turing, which needs kernels built by the nvcc of CUDA 12; "
             "reinstall flowrecon with that, or hide the GPU with CUDA_VISIBLE_DEVICES";
    }
  }
  return nullptr;
}
