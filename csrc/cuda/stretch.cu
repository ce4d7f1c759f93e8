#include "common/stretch.h"
#include "cuda/stages.cuh"

namespace fr::stretch {
namespace {

struct Most {
  FR_DEVICE int32_t operator()(int32_t a, int32_t b) const { return at_least(a, b); }
};

struct Sum {
  template <typename T>
  FR_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

template <typename T, typename Join>
FR_DEVICE T across_warp(T value, Join join) {
  FR_UNROLL for (int bit = kWarp / 2; bit; bit /= 2) {
    value = join(value, __shfl_xor_sync(0xffffffff, value, bit));
  }
  return value;
}

// A warp takes a row of cells, and a thread one cell at a time.
struct FillGrid : Bounds<float, kWarp * kWarps, 1> {
  Grid grid;
  Tiling tiling;

  // What a thread has seen of one side. A cell's last blocks reach into the next cells.
  struct Tops {
    int32_t peak = kUnknown, top = kUnknown, block = kOutside, before = kOutside;

    FR_DEVICE void add(int32_t upper, int32_t lower) {
      const int32_t both = at_most(upper, lower);
      peak = at_least(peak, at_least(upper, lower));
      block = at_least(block, at_most(before, both)), before = both;
    }
  };

  FR_DEVICE void operator()() const {
    const int n = int(tiling.plane()),
              index = at_most(tiling.top() + thread_y(), tiling.height - 1);
    const bool is_own = tiling.top() + thread_y() < tiling.height;
    const int plane = index / grid.rows, top = index % grid.rows * grid.step;
    const int bottom = at_most(top + grid.step, grid.block_height);
    const Row row = grid.row(n, index);
    Tops high, low;
    int32_t fault = kFinite;
    for (int cell = thread_x(); is_own && cell < grid.columns; cell += kWarp) {
      const int left = cell * grid.step, right = at_most(left + grid.step, grid.block_width);
      high.block = low.block = kOutside;
      for (int y = top; y < bottom; ++y) {
        const float *upper = grid.line(n, plane, y), *lower = grid.line(n, plane, y + 1);
        high.before = low.before = kOutside;
        for (int x = left; x <= right; ++x) {
          const int column = at_most(x, grid.first.width - 1);
          const float one = upper[column], other = lower[column];
          const int32_t a = key_of(one), b = key_of(other);
          high.add(a, b), low.add(seen_from(kLow, a), seen_from(kLow, b));
          if (at_most(a, b) > kUnknown) continue;
          fault = at_least(fault, at_least(fault_of(one), fault_of(other)));
        }
      }
      // A last row of cells may have no blocks, and so only this pixel.
      const int32_t key = key_of(grid.line(n, plane, top)[left]);
      high.peak = at_least(high.peak, key), low.peak = at_least(low.peak, seen_from(kLow, key));
      row.pixels()[cell] = key, row.stamped()[cell] = 0;
      row.blocks(kHigh)[cell] = high.block, row.blocks(kLow)[cell] = low.block;
      high.top = at_least(high.top, high.block), low.top = at_least(low.top, low.block);
    }
    int32_t found[] = {high.peak, low.peak, high.top, low.top, fault};
    FR_UNROLL for (int32_t& value : found) value = across_warp(value, Most{});
    if (!is_own || thread_x()) return;
    row.peak(kHigh) = found[0], row.peak(kLow) = found[1];
    row.top(kHigh) = found[2], row.top(kLow) = found[3], row.fault() = found[4];
  }
};

struct Block {
  static constexpr int kGroups = 16, kLanes = kWarp;
  static constexpr int kBytes = kBins * sizeof(int);
  int* bins;

  FR_DEVICE int group() const { return thread_y(); }
  FR_DEVICE int lane() const { return thread_x(); }
  FR_DEVICE void wait() const { __syncthreads(); }
  FR_DEVICE void count(unsigned bin) const { atomicAdd(bins + bin, 1); }
  FR_DEVICE int32_t most(int32_t value) const { return across_block(value, Most{}); }

  FR_DEVICE void clear() const {
    wait();
    if (thread_index() < kBins) bins[thread_index()] = 0;
    wait();
  }

  template <typename T>
  FR_DEVICE T sum(T value) const {
    return across_block(value, Sum{});
  }

  // It borrows the memory of the bins.
  template <typename T, typename Join>
  FR_DEVICE T across_block(T value, Join join) const {
    value = across_warp(value, join);
    wait();
    if (!lane()) shared<T>()[group()] = value;
    wait();
    value = shared<T>()[0];
    FR_NO_UNROLL for (int i = 1; i < kGroups; ++i) value = join(value, shared<T>()[i]);
    return value;
  }
};

// A block takes a pair.
struct FindLevels : Bounds<float, Block::kGroups * kWarp, 1> {
  Grid grid;
  Rules rules;
  Planes found;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    Levels<Block>{grid, rules, {shared<int>()}, int(tiling.plane())}(found);
  }
};

void run(const FrStages& args) {
  stretch(args, [&](const Grid& grid, const Rules& rules, const Planes& found) {
    const Stream stream(args.context);
    const int pairs = grid.first.samples;
    stream.launch(FillGrid{{}, grid, {pairs, grid.planes * grid.rows, 1}});
    stream.launch(FindLevels{{}, grid, rules, found, {pairs, 1, 1}}, Block::kBytes,
                  {kWarp, Block::kGroups});
  });
}

}  // namespace
}  // namespace fr::stretch

const char* flowrecon_stretch(const FrStages* args, int size) {
  return fr::enter(args, size, fr::stretch::run);
}
