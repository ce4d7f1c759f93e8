// A filter takes one vector of pixels at a time, straight from the tensors.
#include "common/filters.h"

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace fr {
namespace {

constexpr int kWidth = kLanes<float>;

__attribute__((noinline)) Floats load_at_border(const float* row, int x, int width) {
  if (x <= -kWidth || x >= width) return broadcast<Floats>(row[x < 0 ? 0 : width - 1]);
  float lanes[kWidth];
  for (int i = 0; i < kWidth; ++i) lanes[i] = row[clamp(x + i, 0, width - 1)];
  return load(lanes);
}

// kInner promises that no read or write crosses the end of a row.
template <bool kInner>
struct Pixels {
  using Value = Floats;
  const FilterPlanes& planes;
  int y, x;

  FR_INLINE Floats operator()(int input, int c, int dy = 0, int dx = 0) const {
    const float* row = planes.in[input] + planes.row(c, y + dy);
    return is_whole(x + dx) ? load(row + x + dx) : load_at_border(row, x + dx, planes.width);
  }

  FR_INLINE void put(int output, int c, Floats values) const {
    float* to = planes.out[output] + planes.row(c, y) + x;
    if (is_whole(x)) return store(to, values);
    for (int i = 0; i < planes.width - x; ++i) to[i] = values[i];
  }

  FR_INLINE Floats column() const {
    return __builtin_convertvector(lane_indices<Floats>() + x, Floats);
  }
  FR_INLINE Floats line() const { return broadcast<Floats>(float(y)); }
  FR_INLINE bool is_whole(int at) const {
    return kInner || (at >= 0 && at <= planes.width - kWidth);
  }
};

template <typename Kind>
struct Worker {
  const FrFilter& args;
  const Kind kind;

  Worker(const FrFilter& call, const Kind& filter) : args(call), kind(filter) {}

  void operator()(int64_t n, int top, int bottom) const {
    const FilterPlanes planes(args, n);
    const Kind filter = kind;  // a copy, which the stores cannot change
    const int reach = Kind::kReach * filter.dx, last = planes.width - kWidth - reach;
    for (int y = top; y < bottom; ++y) {
      for (int x = 0; x < planes.width; x += kWidth) {
        if (x >= reach) {
          for (; x <= last; x += kWidth) filter(Pixels<true>{planes, y, x});
        }
        if (x < planes.width) filter(Pixels<false>{planes, y, x});
      }
    }
  }
};

void filter(const FrFilter& args) {
  const FrTensor& first = args.in[0];
  const Extent extent{first.size[0], height_of(first), 8 * first.size[1] * first.size[3]};
  with_filter(args, [&](auto kind) {
    for_each_band<Worker<decltype(kind)>>(args.context, extent, args, kind);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_filter(const FrFilter* args, int size) {
  return fr::enter(args, size, fr::filter);
}
