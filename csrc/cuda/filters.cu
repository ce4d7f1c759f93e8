// A thread filters one pixel. Neighbours share their reads through the cache.
#include "common/filters.h"
#include "cuda/launch.cuh"

namespace fr {
namespace {

struct Pixel {
  using Value = float;
  FilterPlanes planes;
  int y, x;

  FR_INLINE float operator()(int input, int c, int dy = 0, int dx = 0) const {
    return planes.in[input][planes.row(c, y + dy) + clamp(x + dx, 0, planes.width - 1)];
  }

  FR_INLINE void put(int output, int c, float value) const {
    planes.out[output][planes.row(c, y) + x] = value;
  }

  FR_INLINE float column() const { return float(x); }
  FR_INLINE float line() const { return float(y); }
};

template <typename Kind>
struct Filterer : Bounds<float, kWarp * kWarps, 4> {
  FrFilter args;
  Kind filter;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (tiling.has(y, x)) filter(Pixel{FilterPlanes(args, tiling.plane()), y, x});
  }
};

void filter(const FrFilter& args) {
  const Tiling tiling{args.in[0].size[0], height_of(args.in[0]), width_of(args.in[0])};
  with_filter(args, [&](auto kind) {
    Stream(args.context).launch(Filterer<decltype(kind)>{{}, args, kind, tiling});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_filter(const FrFilter* args, int size) {
  return fr::enter(args, size, fr::filter);
}
