// The factor that gives the second frame the first one's contrast. _kernels/uncertainty/light.py
// describes it.
#pragma once

#include "common/uncertainty/residuals.h"

namespace fr::uncertainty {

// One stage at one place for each pair, which visits a grid of pixels.
struct Light {
  static constexpr int kGrid = 24;
  Planes greys, flow, out;

  Reach reach() const { return {}; }

  // A frame that is one pixel wide never runs as a vector.
  template <typename At>
  FR_INLINE void operator()(const At&) const {}

  FR_INLINE void operator()(const OnePixel& at) const {
    float count = 1e-6f, mean_a = 0, mean_b = 0, aa = 0, ab = 0, bb = 0;
    FR_NO_UNROLL for (int index = 0; index < kGrid * kGrid; ++index) {
      const OnePixel from = on_grid(at.n, index, kGrid, flow);
      const float x = float(from.x) + Math<float>::floor(from(flow, 0) + 0.5f);
      const float y = float(from.y) + Math<float>::floor(from(flow, 1) + 0.5f);
      if (!(x >= 0 && x < float(flow.width) && y >= 0 && y < float(flow.height))) continue;
      const OnePixel to{at.n + flow.samples, int(y), int(x)};
      // Welford's running sums, which lose no digits on a plain frame.
      const float a = from(greys) - mean_a, b = to(greys) - mean_b, share = 1 / (count += 1);
      mean_a += share * a, mean_b += share * b;
      aa += (1 - share) * a * a, ab += (1 - share) * a * b, bb += (1 - share) * b * b;
    }
    aa = aa / count + 1e-5f, bb = bb / count + 1e-5f;
    const float apart = Math<float>::abs(Math<float>::sqrt(aa) - Math<float>::sqrt(bb));
    const float sure = ramp(ab / count / Math<float>::sqrt(aa * bb), 0.5f, 0.7f) *
                       ramp(Math<float>::abs(mean_a - mean_b) / (apart + 1e-6f), 0.3f, 0.5f);
    const float factor = Math<float>::sqrt(aa / bb);
    at.put(out, 0, 1 + (factor - 1) * sure * ramp(at_least(factor, 1 / factor), 1.08f, 1.12f));
  }
};

// in: greys, flow. out: the factor.
inline void light(const FrStages& args) {
  const Light stage{Planes(args.in[0]), Planes(args.in[1]), Planes(args.out[0])};
  run_stages(args, stage.out, [&](auto& stages) { stages.add(stage); }, 20000);
}

}  // namespace fr::uncertainty
