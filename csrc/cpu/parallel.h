// Work on torch's threads. A result must not depend on how its rows are cut into bands.
#pragma once

#include <atomic>
#include <new>

#include "common/entry.h"
#include "common/math.h"

namespace fr {

// Runs work() on that many threads at once, or on fewer if the pool says so.
template <typename Work>
void on_threads(const FrContext& context, int64_t threads, Work work) {
  struct Task {
    Work& work;
    std::atomic<bool> failed{false};

    static void run(void* self) {
      try {
        static_cast<Task*>(self)->work();
      } catch (const std::exception&) {
        static_cast<Task*>(self)->failed = true;
      }
    }
  } shared{work};

  if (threads > 1 && context.parallel_for) {
    const auto run = [](int64_t, int64_t, void* self) { Task::run(self); };
    if (context.parallel_for(0, threads, 1, run, &shared))
      throw Failure{"torch's thread pool failed"};
  } else if (threads > 1 && context.gomp_parallel) {
    context.gomp_parallel(Task::run, &shared, static_cast<unsigned>(context.threads), 0);
  } else {
    Task::run(&shared);
  }
  if (shared.failed) throw std::bad_alloc();
}

struct Extent {
  int64_t planes;
  int height;
  int64_t row_cost;  // roughly, in multiply-adds
  int halo = 0;      // rows that a band computes besides its own
};

// Each thread makes one Worker(args...), and calls worker(plane, top, bottom) for band after band.
template <typename Worker, typename... Args>
void for_each_band(const FrContext& context, Extent extent, Args&... args) {
  constexpr int64_t kCostWorthAThread = 1 << 17, kBandsPerThread = 4;
  const double cost = double(extent.planes) * extent.height * double(extent.row_cost);
  const auto threads = int64_t(clamp<double>(cost / kCostWorthAThread, 1, double(context.threads)));

  // Enough bands to even out the load, but not so many that their halos dominate.
  const int64_t wanted = threads == 1 ? 1 : ceil_div(kBandsPerThread * threads, extent.planes);
  const int64_t affordable =
      at_least<int64_t>(extent.height / (16 * extent.halo + 1), ceil_div(threads, extent.planes));
  const int rows = int(ceil_div<int64_t>(extent.height, at_most(wanted, affordable)));
  const int64_t bands = ceil_div(extent.height, rows), tasks = extent.planes * bands;

  std::atomic<int64_t> next{0};
  on_threads(context, at_most(threads, tasks), [&] {
    Worker worker(args...);
    for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      const int top = int(task % bands) * rows;
      worker(task / bands, top, at_most(top + rows, extent.height));
    }
  });
}

}  // namespace fr
