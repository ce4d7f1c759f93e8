// A thread gathers one result, in the adjoint too, which so needs no atomics and always repeats.
#include "common/shrink.h"
#include "cuda/launch.cuh"

namespace fr {
namespace {

template <typename T>
struct Shrinker : Bounds<T, kWarp * kWarps, 8> {
  FrTensor source, out;
  ShrinkAxis<T> rows, columns;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const int64_t n = tiling.plane() / out.size[1], c = tiling.plane() - n * out.size[1];
    const int left = columns.first(x), right = columns.end(x);
    // A total costs divisions. Only in the adjoint does it change along a run.
    const bool adjoint = rows.adjoint();
    T sum = 0;
    for (int i = rows.first(y), bottom = rows.end(y); i < bottom; ++i) {
      T along = 0;
      int64_t at = index_of(source, n, c, i, left);
      for (int j = left; j < right; ++j, at += source.stride[3]) {
        along += (adjoint ? columns.weight(x, j) : columns.share(x, j)) * read<T>(source, at);
      }
      sum += (adjoint ? rows.weight(y, i) : rows.share(y, i)) * along;
    }
    write(out, index_of(out, n, c, y, x), adjoint ? sum : sum / rows.total(y) / columns.total(x));
  }
};

void shrink(const FrShrink& args) {
  const FrTensor &source = args.source, &out = args.out;
  const Tiling tiling{out.size[0] * out.size[1], height_of(out), width_of(out)};
  with_working_type(source, out, [&](auto zero) {
    const Shrinker<decltype(zero)> kernel{{}, source, out, {args, 2}, {args, 3}, tiling};
    Stream(args.context).launch(kernel);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_shrink(const FrShrink* args, int size) {
  return fr::enter(args, size, fr::shrink);
}
