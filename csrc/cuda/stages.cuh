// Runs a chain of stages with one launch for each, and one thread for each pixel. Neighbours share
// their reads through the cache.
#pragma once

#include "common/stages.h"
#include "cuda/launch.cuh"

namespace fr {

template <typename Stage>
struct StageKernel : Bounds<float, kWarp * kWarps, 1> {
  Stage stage;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (tiling.has(y, x)) stage(OnePixel{int(tiling.plane()), y, x});
  }
};

class Launches {
 public:
  const Stream stream;
  const Tiling tiling;

  Launches(const FrStages& args, const Planes& frame)
      : stream(args.context),
        tiling{frame.samples, frame.height, frame.width},
        all_(args.scratch) {}

  // A chain on a smaller frame than the op's first result uses the start of each plane.
  Planes scratch(int channels) {
    used_ += channels;
    if (used_ > all_.channels || tiling.planes > all_.samples || tiling.height > all_.height ||
        tiling.width > all_.width) {
      throw Failure{"the scratch is too small"};
    }
    Planes part = all_.slice(used_ - channels, channels);
    part.height = tiling.height, part.row_stride = part.width = tiling.width;
    return part;
  }

  template <typename Stage>
  void add(const Stage& stage) const {
    stream.launch(StageKernel<Stage>{{}, stage, tiling});
  }

 private:
  Planes all_;
  int used_ = 0;
};

template <typename Chain>
void run_stages(const FrStages& args, const Planes& frame, Chain chain, int64_t /*cost*/) {
  Launches launches(args, frame);
  chain(launches);
}

}  // namespace fr
