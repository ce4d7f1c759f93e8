#include "common/objects/align.h"
#include "common/objects/planes.h"
#include "common/objects/trust.h"
#include "cuda/stages.cuh"

namespace fr::objects {
namespace {

// A block takes a whole frame, and waits for its own threads between the stages.
struct FitInBlock : Bounds<float, 512, 1> {
  // Each thread then has so few pixels that a stage should take about as long as a launch.
  static constexpr int kMostPixels = 2560;

  PlaneFit fit;
  Tiling tiling;

  FR_DEVICE void operator()() const { fit(*this); }

  template <typename Stage>
  FR_DEVICE void add(const Stage& stage) const {
    const int height = fit.out.height, width = fit.out.width;
    FR_NO_UNROLL for (int i = thread_index(); i < height * width; i += kMostThreads) {
      stage(OnePixel{int(tiling.plane()), i / width, i % width});
    }
    __syncthreads();
  }
};

}  // namespace

template <>
void add_fit(Launches& stages, const PlaneFit& fit) {
  if (fit.out.height * fit.out.width > FitInBlock::kMostPixels) return fit(stages);
  const FitInBlock kernel{{}, fit, {stages.tiling.planes, 1, 1}};
  stages.stream.launch(kernel, 0, {kWarp, FitInBlock::kMostThreads / kWarp});
}

}  // namespace fr::objects

const char* flowrecon_fit_align(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::align);
}

const char* flowrecon_fit_trust(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::trust);
}

const char* flowrecon_fit_planes(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::planes);
}
