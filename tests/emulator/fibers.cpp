// Runs a block's threads as fibers, in the order most likely to expose a missing barrier: each
// warp goes as far as it can before the next starts, and warps and lanes take turns at being first.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <ucontext.h>

#include <algorithm>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr int kWarp = 32, kMostThreads = 1024, kStackBytes = 64 * 1024 + 64;
constexpr size_t kSharedBytes = 48 * 1024, kGuardBytes = 1024;
constexpr unsigned char kPoison = 0xff;  // a NaN in every float type
}  // namespace

namespace fr {
alignas(64) unsigned char shared_bytes[kSharedBytes + kGuardBytes];
}

namespace {

enum Stop { kDone, kAtBarrier, kAtWarp };

struct Fiber {
  void* jump[5];
  dim3 index;
  Stop stop;
  bool started;
  int shuffles;
  double offered[2];  // a lane may reach the next shuffle before its neighbour has read this one
};

Fiber fibers[kMostThreads];
alignas(64) char stacks[kMostThreads][kStackBytes];
Fiber* running;
void* scheduler[5];
const emulator::Thread* body;
unsigned turn;

// These jumps, unlike swapcontext, make no system call.
#define JUMPS __attribute__((noinline, no_sanitize_address))

JUMPS void jump(void** to) { __builtin_longjmp(to, 1); }

JUMPS void stop(Stop reason) {
  running->stop = reason;
  if (!__builtin_setjmp(running->jump)) jump(scheduler);
}

void live() {
  for (;;) body->call(*body), stop(kDone);
}

JUMPS void start(Fiber& fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[&fiber - fibers], 0, kStackBytes};
  makecontext(&context, live, 0);
  fiber.started = true;
  setcontext(&context);
}

JUMPS void resume(Fiber& fiber) {
  running = &fiber, threadIdx = fiber.index;
  if (!__builtin_setjmp(scheduler)) fiber.started ? jump(fiber.jump) : start(fiber);
}

bool stopped_alike(const Fiber* first, int count) {
  return std::all_of(first, first + count, [&](const Fiber& f) { return f.stop == first->stop; });
}

bool run_warp(Fiber* lanes, int count, bool backwards) {
  do {
    for (int i = 0; i < count; ++i) resume(lanes[backwards ? count - 1 - i : i]);
    if (!stopped_alike(lanes, count)) return false;
  } while (lanes->stop == kAtWarp);
  return true;
}

bool run_block(int threads) {
  const int warps = (threads + kWarp - 1) / kWarp;
  for (int i = 0; i < threads; ++i) fibers[i].shuffles = 0;
  do {
    turn = turn * 1664525 + 1013904223;
    for (int i = 0; i < warps; ++i) {
      const int first = kWarp * (turn >> 31 ? warps - 1 - i : i);
      if (!run_warp(fibers + first, std::min(kWarp, threads - first), turn >> 30 & 1)) return false;
    }
    if (!stopped_alike(fibers, threads)) return false;
  } while (fibers->stop == kAtBarrier);
  return true;
}

}  // namespace

void __syncthreads() { stop(kAtBarrier); }
void __syncwarp() { stop(kAtWarp); }

double emulator::shuffle(double value, int offset) {
  Fiber* const self = running;
  const int slot = self->shuffles++ % 2;
  self->offered[slot] = value;
  __syncwarp();
  const auto lane = (self - fibers) % kWarp + offset;
  return lane >= 0 && lane < kWarp ? self[offset].offered[slot] : value;
}

unsigned emulator::ballot(bool vote) {
  const Fiber* const lanes = running - (running - fibers) % kWarp;
  const int slot = running->shuffles % 2;
  shuffle(vote, 0);
  unsigned votes = 0;
  for (int i = 0; i < kWarp; ++i) votes |= unsigned(lanes[i].offered[slot] != 0) << i;
  return votes;
}

cudaError_t emulator::run_grid(const Thread& thread, dim3 grid, dim3 block, size_t shared) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > kMostThreads || block.z > 64 || shared > kSharedBytes ||
      grid.x - 1 >= INT32_MAX || grid.y - 1 >= 65535 || grid.z - 1 >= 65535) {
    return cudaErrorInvalidConfiguration;
  }
  body = &thread, gridDim = grid, blockDim = block;
  for (unsigned i = 0; i < threads; ++i) {
    fibers[i].index = {i % block.x, i / block.x % block.y, i / block.x / block.y};
  }
  unsigned char* const guard = fr::shared_bytes + shared;
  for (uint64_t i = uint64_t{grid.x} * grid.y * grid.z; i-- > 0;) {
    blockIdx = dim3(i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y);
    memset(fr::shared_bytes, kPoison, shared + kGuardBytes);
    ASAN_POISON_MEMORY_REGION(guard, kSharedBytes + kGuardBytes - shared);
    const bool finished = run_block(int(threads));
    ASAN_UNPOISON_MEMORY_REGION(guard, kSharedBytes + kGuardBytes - shared);
    if (!finished) {
      for (Fiber& fiber : fibers) fiber.started = false;
      ASAN_UNPOISON_MEMORY_REGION(stacks, sizeof stacks);
      return cudaErrorLaunchFailure;
    }
    if (std::count(guard, guard + kGuardBytes, kPoison) != kGuardBytes) {
      return cudaErrorIllegalAddress;
    }
  }
  return cudaSuccess;
}
