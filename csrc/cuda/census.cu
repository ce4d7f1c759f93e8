// A block turns its tile grey in shared memory. Each thread then visits one pixel's neighbours.
#include "common/census.h"
#include "cuda/access.cuh"

namespace fr {
namespace {

template <typename A, bool kBackward, typename T = typename A::Type>
struct Census {
  FrPair pair;
  Tiling tiling;
  int radius;

  struct Cell {
    T x, change, grad;
  };

  size_t shared_size() const { return (kWarps + 2 * radius) * (kWarp + 2 * radius) * sizeof(Cell); }

  FR_DEVICE void operator()() const {
    Cell* const cells = shared<Cell>();
    const int pitch = kWarp + 2 * radius;
    const int64_t n = tiling.plane();
    const int top = tiling.top(), left = tiling.left();
    for_each_cell(kWarps + 2 * radius, pitch, [&](int row, int column) {
      cells[row * pitch + column] = cell(n, top - radius + row, left - radius + column);
    });
    __syncthreads();
    const int y = top + thread_y(), x = left + thread_x();
    const Cell* centre = cells + (thread_y() + radius) * pitch + thread_x() + radius;
    if (tiling.has(y, x)) visit(n, y, x, centre, pitch);
  }

  FR_DEVICE Cell cell(int64_t n, int y, int x) const {
    const int64_t channels = pair.x.size[1];
    if (!tiling.has(y, x)) return {black<T>(channels), 0, 0};
    Cell grey{0, 0, kBackward ? A::get(pair.grad, n, 0, y, x) : 0};
    sweep_channels(
        0, channels, 1,
        [&](int64_t c) {
          const T first = A::get(pair.x, n, c, y, x);
          return Cell{first, A::get(pair.y, n, c, y, x) - first, 0};
        },
        [&](int64_t c, const Cell& in) {
          const T weight = grey_weight<T>(c, channels);
          grey.x += weight * (in.x - T(kMidGrey)), grey.change += weight * in.change;
        });
    return grey;
  }

  FR_DEVICE void visit(int64_t n, int y, int x, const Cell* centre, int pitch) const {
    const Cell here = *centre;
    T sum_x = 0, sum_y = 0;
    const auto meet = [&](const Cell& there) {
      const CensusPair<T> both(here.x - there.x, here.change - there.change);
      T by_x = 0, by_y = 0;
      kBackward ? both.slopes(here.grad + there.grad, by_x, by_y) : void(by_x = both.distance());
      sum_x += by_x, sum_y += by_y;
    };
    for (int dy = 0; dy <= radius; ++dy) {
      for (int dx = dy ? -radius : 1; dx <= radius; ++dx) {
        meet(centre[dy * pitch + dx]), meet(centre[-dy * pitch - dx]);
      }
    }
    if (!kBackward) A::put(pair.out, n, 0, y, x, sum_x);
    for (int64_t c = 0; kBackward && c < pair.x.size[1]; ++c) {
      const T weight = grey_weight<T>(c, pair.x.size[1]) * CensusPair<T>::slope_factor();
      A::put(pair.grad_x, n, c, y, x, weight * sum_x);
      if (pair.grad_y.data) A::put(pair.grad_y, n, c, y, x, weight * sum_y);
    }
  }
};

void census(FrCensus args) {
  FrPair& pair = args.pair;
  put_wanted_gradient_first(pair);
  const Tiling tiling{pair.x.size[0], height_of(pair.x), width_of(pair.x)};
  const auto launch = [&](auto kernel) {
    Stream(pair.context).launch(kernel, kernel.shared_size());
  };
  with_access({pair.x, pair.y}, [&](auto access) {
    using A = decltype(access);
    pair.grad.data ? launch(Census<A, true>{pair, tiling, int(args.radius)})
                   : launch(Census<A, false>{pair, tiling, int(args.radius)});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_census(const FrCensus* args, int size) {
  return fr::enter(args, size, fr::census);
}
