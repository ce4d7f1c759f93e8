// Brings the cells' expected errors to the pixels, and marks the pairs of unrelated frames.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

struct PixelErrors {
  Planes cells, totals, out;
  float guess;

  Reach reach() const { return {}; }

  template <typename At>
  FR_INLINE void operator()(const At& at) const {
    const float share = *totals.plane(at.n, 1) / (*totals.plane(at.n, 2) + 1e-6f);
    at.put(out, 0, CellReader<At>(at, cells)(0) + guess * ramp(share, 0.58f, 0.62f));
  }
};

// in: the cells of cell_errors.h, their totals. out: the errors. reals: the error of a guess.
inline void pixel_errors(const FrStages& args) {
  const Planes cells(args.in[0]), totals(args.in[1]), out(args.out[0]);
  const PixelErrors stage{cells, totals, out, float(args.reals[0])};
  run_stages(args, out, [&](auto& stages) { stages.add(stage); });
}

}  // namespace fr::uncertainty
