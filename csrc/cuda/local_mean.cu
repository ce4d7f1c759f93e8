// A thread gathers one result, in the adjoint too. Its neighbours' reads come from the cache.
#include "common/local_mean.h"
#include "cuda/launch.cuh"

namespace fr {
namespace {

template <typename T>
struct LocalMean : Bounds<T, kWarp * kWarps, 8> {
  FrTensor source, out;
  int radius;
  bool adjoint;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const int64_t n = tiling.plane() / out.size[1], c = tiling.plane() - n * out.size[1];
    const CutWindow rows(y, radius, tiling.height), columns(x, radius, tiling.width);
    T sum = 0;
    for (int i = rows.first; i < rows.end; ++i) {
      T along = 0;
      int64_t at = index_of(source, n, c, i, columns.first);
      for (int j = columns.first; j < columns.end; ++j, at += source.stride[3]) {
        along += gain(j, tiling.width) * read<T>(source, at);
      }
      sum += gain(i, tiling.height) * along;
    }
    if (!adjoint) sum *= rows.share<T>() * columns.share<T>();
    write(out, index_of(out, n, c, y, x), sum);
  }

  // The mean divides by the window's pixels after it sums, and its adjoint before.
  FR_DEVICE T gain(int position, int side) const {
    return adjoint ? CutWindow(position, radius, side).share<T>() : T(1);
  }
};

void local_mean(const FrLocalMean& args) {
  const FrTensor &source = args.source, &out = args.out;
  const Tiling tiling{out.size[0] * out.size[1], height_of(out), width_of(out)};
  const int radius = int(args.radius);
  with_working_type(source, out, [&](auto zero) {
    const LocalMean<decltype(zero)> kernel{{}, source, out, radius, args.adjoint != 0, tiling};
    Stream(args.context).launch(kernel);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_local_mean(const FrLocalMean* args, int size) {
  return fr::enter(args, size, fr::local_mean);
}
