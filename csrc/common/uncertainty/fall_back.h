// Gives the background's motion to each pixel whose own flow the frames do not speak for.
// _kernels/uncertainty/fall_back.py gives the reasons.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

struct FallBack {
  Planes flow, cells, totals, affine, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const float share = *totals.plane(at.n, 0) / (*totals.plane(at.n, 1) + 1e-6f);
    bool moving = false;
    FR_UNROLL for (int c = 0; c < 6; ++c) moving |= *affine.plane(at.n, c) != 0;
    const float most = moving ? ramp(share, 0.1f, 0.2f) : ramp(share, 0.35f, 0.55f);
    if (most == 1) {
      at.put(out, 0, at(flow, 0)), at.put(out, 1, at(flow, 1));
      return;
    }
    const CellReader<At> read(at, cells);
    const V kept = at_least(ramp(read(0), 0.3f, 0.55f), broadcast<V>(most));
    const V x = At::real(at.columns()), y = At::real(at.rows());
    FR_UNROLL for (int c = 0; c < 2; ++c) {
      const V plane = affine_motion(affine, at.n, c, x, y, flow.height, flow.width);
      at.put(out, c, kept * at(flow, c) + (1 - kept) * (plane + read(2 + c)));
    }
  }
};

// in: the flow, the cells of evidence.h, their totals, the background's motion. out: the flow.
inline void fall_back(const FrStages& args) {
  const Planes flow(args.in[0]), cells(args.in[1]), totals(args.in[2]), affine(args.in[3]);
  const Planes out(args.out[0]);
  run_stages(args, out,
             [&](auto& stages) { stages.add(FallBack{flow, cells, totals, affine, out}); });
}

}  // namespace fr::uncertainty
