#include "common/objects/refine.h"
#include "cuda/stages.cuh"

namespace fr::objects {
namespace {

// Several sweeps in one launch. A block keeps a region in shared memory and registers. Each sweep
// spoils one more ring of it, so only its middle is written. The last launch moves the flow.
struct RelaxRegion : Bounds<float, 512, 1> {
  static constexpr int kWidth = 64, kHeight = 32, kRows = 4, kSweeps = 8;

  Planes links, system;
  Advance advance;
  Planes to_older, to_newer;  // absent in the last launch
  float factors[kSweeps];
  int sweeps;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    float* field = shared<float>();  // u, and then v
    constexpr int kArea = kWidth * kHeight;
    const int column = thread_x(), first = thread_y() * kRows;
    const int x = tiling.left() - sweeps + column, top = tiling.top() - sweeps + first;
    // At the border of the frame or of the region, a pixel is its own neighbour.
    const int left = x > 0 && column > 0, right = x + 1 < tiling.width && column + 1 < kWidth;
    float around[kRows][4], equation[kRows][kSystem], old[kRows][2], now[kRows][2];
    FR_UNROLL for (int i = 0; i < kRows; ++i) {
      const OnePixel at{int(tiling.plane()), clamp(top + i, 0, tiling.height - 1),
                        clamp(x, 0, tiling.width - 1)};
      around[i][0] = at(links, 0), around[i][1] = at(links, 0, 0, -1);
      around[i][2] = at(links, 1), around[i][3] = at(links, 1, -1);
      FR_UNROLL for (int k = 0; k < kSystem; ++k) equation[i][k] = at(system, k);
      FR_UNROLL for (int c = 0; c < 2; ++c) {
        old[i][c] = at(advance.older, c), now[i][c] = at(advance.newer, c);
      }
    }
    FR_NO_UNROLL for (int sweep = 0; sweep < sweeps; ++sweep) {
      __syncthreads();
      FR_UNROLL for (int i = 0; i < 2 * kRows; ++i) {
        field[i % 2 * kArea + (first + i / 2) * kWidth + column] = now[i / 2][i % 2];
      }
      __syncthreads();
      FR_UNROLL for (int i = 0; i < kRows; ++i) {
        const int above = top + i > 0 && first + i > 0 ? kWidth : 0;
        const int below = top + i + 1 < tiling.height && first + i + 1 < kHeight ? kWidth : 0;
        float sums[2];
        FR_UNROLL for (int c = 0; c < 2; ++c) {
          const float* here = field + c * kArea + (first + i) * kWidth + column;
          sums[c] = equation[i][kRightX + c] + around[i][0] * here[right] +
                    around[i][1] * here[-left] +
                    (around[i][2] * here[below] + around[i][3] * here[-above]);
        }
        FR_UNROLL for (int c = 0; c < 2; ++c) {
          const float jacobi = equation[i][c] * sums[0] + equation[i][c + 1] * sums[1];
          const float next = old[i][c] + factors[sweep] * (jacobi - old[i][c]);
          old[i][c] = now[i][c], now[i][c] = next;
        }
      }
    }
    FR_UNROLL for (int i = 0; i < kRows; ++i) {
      const bool middle = is_within(column - sweeps, tiling.tile_width) &&
                          is_within(first + i - sweeps, tiling.tile_height);
      if (!middle || !tiling.has(top + i, x)) continue;
      const OnePixel at{int(tiling.plane()), top + i, x};
      FR_UNROLL for (int c = 0; c < 2; ++c) {
        if (to_older.data) {
          at.put(to_older, c, old[i][c]), at.put(to_newer, c, now[i][c]);
        } else {
          advance.move(at, c, old[i][c] + now[i][c]);
        }
      }
    }
  }
};

}  // namespace

template <>
void solve(Launches& stages, const Planes& links, const Planes& system, Advance advance, int sweeps,
           Factors factors) {
  using Kernel = RelaxRegion;
  Planes to_older = stages.scratch(2), to_newer = stages.scratch(2);
  for (int launches = at_least(ceil_div(sweeps, Kernel::kSweeps), 1); launches > 0; --launches) {
    const int count = ceil_div(sweeps, launches);
    Kernel kernel{{}, links, system, advance, to_older, to_newer, {}, count, stages.tiling};
    if (launches == 1) kernel.to_older = kernel.to_newer = Planes();
    kernel.tiling.tile_height = Kernel::kHeight - 2 * count;
    kernel.tiling.tile_width = Kernel::kWidth - 2 * count;
    for (int sweep = 0; sweep < count; ++sweep) kernel.factors[sweep] = factors.next();
    stages.stream.launch(kernel, 2 * Kernel::kWidth * Kernel::kHeight * sizeof(float),
                         {Kernel::kWidth, Kernel::kHeight / Kernel::kRows});
    std::swap(advance.older, to_older), std::swap(advance.newer, to_newer), sweeps -= count;
  }
}

}  // namespace fr::objects

const char* flowrecon_fit_refine(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::refine);
}
