// A pretend driver with two devices, which the tests can inspect and alter.
#include <cuda_runtime.h>
#include <stdint.h>

#include <mutex>

extern "C" {
struct Machine {
  int64_t driver, capability;
  int64_t current, launched_on, launched_in;
  int64_t processors;
  int64_t launches;  // so far, with the memsets
  int64_t idle;      // if set, launches are counted but not run
};
__attribute__((visibility("default"))) Machine emulator_machine{
    CUDART_VERSION, 75, 0, -1, -1, 1, 0, 0};
}

namespace {
constexpr int kDevices = 2;
std::mutex one_at_a_time;
}  // namespace

const char* cudaGetErrorString(cudaError_t status) {
  const char* const messages[] = {
      "no error", "invalid device ordinal", "invalid configuration argument",
      "a block wrote past its shared memory", "some threads missed a barrier or a shuffle"};
  return messages[status];
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = int(emulator_machine.driver);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int both = int(emulator_machine.capability);
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? both / 10 : both % 10;
  if (attribute == cudaDevAttrMultiProcessorCount) *value = int(emulator_machine.processors);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = int(emulator_machine.current);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return cudaErrorInvalidDevice;
  emulator_machine.current = device;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t size, cudaStream_t) {
  ++emulator_machine.launches;
  memset(data, value, size);
  return cudaSuccess;
}

cudaError_t emulator::launch(const Thread& thread, dim3 grid, dim3 block, size_t shared,
                             cudaStream_t stream) {
  const std::lock_guard<std::mutex> lock(one_at_a_time);
  emulator_machine.launched_on = emulator_machine.current;
  emulator_machine.launched_in = reinterpret_cast<int64_t>(stream);
  ++emulator_machine.launches;
  return emulator_machine.idle ? cudaSuccess : run_grid(thread, grid, block, shared);
}
