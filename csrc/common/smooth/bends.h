// The squared second differences of a grid, averaged over each knot's neighbourhood.
#pragma once

#include "common/stages.h"

namespace fr::smooth {

struct SquareBends {
  Planes grid, out;

  Reach reach() const { return {0, 1}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    using V = typename At::Value;
    const bool has_rows = at.y > 0 && at.y < grid.height - 1;
    V sum{};
    for (int c = 0; c < grid.channels; ++c) {
      const V own = at(grid, c);
      const V along = (at(grid, c, 0, -1) - own) + (at(grid, c, 0, 1) - own);
      const V down = (at(grid, c, -1) - own) + (at(grid, c, 1) - own);
      const V mixed = (at(grid, c, 1, 1) - at(grid, c, 1)) - (at(grid, c, 0, 1) - own);
      sum += (at.columns() > 0) & (at.columns() < grid.width - 1) ? along * along : V{};
      sum += (has_rows ? down * down : V{}) + 2 * mixed * mixed;
    }
    at.put(out, 0, sum);
  }
};

template <int kDown, int kRight>
struct SpreadBends {
  Planes in, out;

  Reach reach() const { return {2 * kDown, 2 * kRight}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const auto inner = at(in, 0, -kDown, -kRight) + at(in, 0, kDown, kRight);
    const auto outer = at(in, 0, -2 * kDown, -2 * kRight) + at(in, 0, 2 * kDown, 2 * kRight);
    at.put(out, 0, 0.2f * (at(in) + inner + outer));
  }
};

// in: the grid. out: one plane.
inline void bends(const FrStages& args) {
  const Planes grid(args.in[0]), out(args.out[0]);
  run_stages(args, out, [&](auto& stages) {
    const Planes squares = stages.scratch(1), rows = stages.scratch(1);
    stages.add(SquareBends{grid, squares});
    stages.add(SpreadBends<0, 1>{squares, rows});
    stages.add(SpreadBends<1, 0>{rows, out});
  });
}

}  // namespace fr::smooth
