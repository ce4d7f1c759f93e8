// One launch for several tasks of one kind, such as the views of a step, whatever their sizes.
#pragma once

#include <new>

#include "common/step.h"
#include "cuda/loss.cuh"

namespace fr {

// Where a block works: the sample, the tile's corner, and the tile's number within the sample.
struct Tile {
  int64_t n;
  int top, left, index;
};

// A Task has Bounds, a tiling whose planes are the samples, and a call operator that takes a Tile.
// The blocks of one sample start together, so what its tasks share comes from memory once.
template <typename Task>
struct Batch {
  static constexpr int kMostThreads = Task::kMostThreads, kFewestBlocks = Task::kFewestBlocks;

  struct Entry {
    int first, end, columns;  // its blocks, and how many of them make a row of tiles
    Task task;
  };
  // Every GPU takes 4 KiB of parameters.
  static constexpr int kMost = (4096 - sizeof(Tiling)) / sizeof(Entry);

  Tiling tiling;
  union {
    char none = 0;
    Entry entries[kMost];
  };

  Batch() : tiling{0, 1, 1} {}

  FR_DEVICE void operator()() const {
    int i = 0;
    FR_NO_UNROLL while (int(blockIdx.x) >= entries[i].end)++ i;
    const Entry& entry = entries[i];
    const unsigned index = blockIdx.x - entry.first, row = index / entry.columns;
    const Tiling& tiles = entry.task.tiling;
    entry.task(Tile{tiling.plane(), int(row) * tiles.tile_height,
                    int(index - row * entry.columns) * tiles.tile_width, int(index)});
  }
};

// Runs a Task for each of the records that is wanted. They may run in any order.
template <typename Task, typename Records, typename Wanted>
void launch_each(const FrContext& context, const Records& records, Wanted wanted) {
  const Stream stream(context);
  Batch<Task> batch;
  static_assert(sizeof batch <= 4096);
  int count = 0, blocks = 0;
  const auto flush = [&] {
    if (count) stream.launch_grid(batch, 1, blocks, kWarps * sizeof(Sums<double>), {kWarp, kWarps});
    count = blocks = 0;
  };
  for (const auto& record : records) {
    if (!wanted(record)) continue;
    const Task task(record);
    const int columns = task.tiling.columns(), tiles = columns * task.tiling.rows();
    if (count == batch.kMost || tiles > INT32_MAX - blocks) flush();
    new (batch.entries + count++)
        typename Batch<Task>::Entry{blocks, blocks + tiles, columns, task};
    blocks += tiles, batch.tiling.planes = task.tiling.planes;
  }
  flush();
}

template <typename Task, typename Records>
void launch_each(const FrContext& context, const Records& records) {
  launch_each<Task>(context, records, [](const auto&) { return true; });
}

// A line through a tensor that is stored as T. Saying so drops the code for the other dtypes.
template <typename T>
FR_DEVICE Line<T> of_type(const Line<T>& line) {
  return {line.start, line.step, {1u << kDtype<T>}};
}

constexpr bool fills_a_slot(int tile_height, int tile_width) {
  return tile_height >= FR_SLOT_HEIGHT && tile_width >= FR_SLOT_WIDTH;
}

// The slots of one of a view's sums. Each tile fills one, and they share the zeroing of the rest.
template <typename T>
class Slots {
 public:
  Slots(const FlowView& view, int part, const Tiling& tiling)
      : first_(view.has(part) ? data_of<T>(view.sums) + 2 * view.slots[part] : nullptr),
        sample_(view.sums.stride[0]),
        count_(int(view.blocks)),
        tiles_(tiling.rows() * tiling.columns()) {
    if (tiles_ > count_) throw Failure{"a view has more tiles than slots"};
  }

  FR_INLINE explicit operator bool() const { return first_ != nullptr; }

  // Every thread of the block must call this.
  FR_DEVICE void put(const Tile& tile, Sums<T> sums) const {
    sums.join_block();
    FR_NO_UNROLL for (int64_t i = tile.index + int64_t{tiles_} * thread_index(); i < count_;
                      i += int64_t{tiles_} * kWarp * kWarps) {
      const auto address = reinterpret_cast<uint64_t>(first_ + tile.n * sample_ + 2 * i);
      element_at<T>(address) = i == tile.index ? sums.total : 0;
      element_at<T>(address + sizeof(T)) = i == tile.index ? sums.weight : 0;
    }
  }

 private:
  T* first_;
  int64_t sample_;
  int count_, tiles_;
};

// The gradient of one of a view's totals, for each sample. The view must have that total.
template <typename T>
class Factor {
 public:
  Factor(const FlowView& view, int part)
      : first_(view.has(part) ? narrowed<T>(view.factors, 1, view.columns[part], 1).data : nullptr),
        sample_(view.factors.stride[0] * int64_t{sizeof(T)}) {}

  FR_DEVICE T of(int64_t n) const {
    return element_at<const T>(reinterpret_cast<uint64_t>(first_) + n * sample_);
  }

 private:
  void* first_;
  int64_t sample_;
};

}  // namespace fr
