// A thread gathers one result, in the adjoint too, which so needs no atomics and always repeats.
#include "common/resize.h"
#include "cuda/access.cuh"

namespace fr {
namespace {

template <typename A, typename T = typename A::Type>
struct Resizer {
  FrResize args;
  ResizeAxis<T> rows, columns;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const int64_t n = tiling.plane() / args.out.size[1], c = tiling.plane() - n * args.out.size[1];
    const int left = columns.first(x), right = columns.end(x);
    T sum = 0;
    for (int i = rows.first(y), bottom = rows.end(y); i < bottom; ++i) {
      T along = 0;
      for (int j = left; j < right; ++j) {
        const T share = columns.weight(x, j), value = A::get(args.source, n, c, i, j);
        along += share == 0 ? 0 : share * value;
      }
      const T weight = rows.weight(y, i);
      sum += weight == 0 ? 0 : weight * along;
    }
    A::put(args.out, n, c, y, x, resize_gain<T>(args, c) * sum);
  }
};

void resize(const FrResize& args) {
  const FrTensor& out = args.out;
  const Tiling tiling{out.size[0] * out.size[1], height_of(out), width_of(out)};
  with_access({args.source, out}, [&](auto access) {
    Stream(args.context).launch(Resizer<decltype(access)>{args, {args, 2}, {args, 3}, tiling});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_resize(const FrResize* args, int size) {
  return fr::enter(args, size, fr::resize);
}
