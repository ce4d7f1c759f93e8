// All levels in one launch, frame after frame. A thread takes a run of one column of one level.
#include "common/pyramid.h"
#include "cuda/batch.cuh"

namespace fr {
namespace {

struct Wanted {
  const FrPyramid* args;
  int index;
};

template <typename T>
struct Level : Bounds<T> {
  static constexpr int kRun = sizeof(T) == 4 ? 4 : 1;

  PyramidLevel<T> level;
  Strided<T> source, out;
  Tiling tiling;

  explicit Level(const Wanted& wanted) : Level(*wanted.args, wanted.index) {}

  Level(const FrPyramid& args, int index)
      : level(args, index),
        source(args.source),
        out(args.out[index]),
        tiling{args.source.size[0] * args.length, height_of(args.out[index]),
               width_of(args.out[index]), kWarps * kRun} {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int y = tile.top + thread_y() * kRun, x = tile.left + thread_x();
    if (!tiling.has(y, x)) return;
    const int64_t n = tile.n / level.length, t = tile.n - n * level.length;
    const auto own = clamped_run<kRun>(y, tiling.height);
    const auto rows = run_of<kRun>([&](int k) { return own[k] * level.stride; });
    const int left = x * level.stride + level.first_tap;
    FR_NO_UNROLL for (int64_t c = 0; c < level.channels; ++c) {
      Run<T, kRun> sums{};
      FR_NO_UNROLL for (int64_t part = 0; part < level.parts; ++part) {
        const T weight = level.weight(part);
        Line<T> top =
            of_type(source.column(n, level.source_plane(t, c, part), left, level.first_tap));
        FR_NO_UNROLL for (int i = 0; i < level.taps; ++i, top.start += source.step[2]) {
          Line<T> line = top;
          FR_NO_UNROLL for (int j = 0; j < level.taps; ++j, line.start += source.step[3]) {
            const auto values = line.fetch(rows).values();
            FR_UNROLL for (int k = 0; k < kRun; ++k) sums[k] += weight * values[k];
          }
        }
      }
      of_type(out.column(n, level.plane(t, c), x, y)).store(sums, tiling.height - y);
    }
  }
};

void pyramid(const FrPyramid& args) {
  std::vector<Wanted> levels;
  for (int i = 0; i < count_levels(args); ++i) levels.push_back({&args, i});
  with_working_type(args.source, args.source,
                    [&](auto zero) { launch_each<Level<decltype(zero)>>(args.context, levels); });
}

}  // namespace
}  // namespace fr

const char* flowrecon_pyramid(const FrPyramid* args, int size) {
  return fr::enter(args, size, fr::pyramid);
}
