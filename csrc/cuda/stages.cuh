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
      : stream(args.context), tiling{frame.samples, frame.height, frame.width}, all_(args.scratch) {
    // A chain on a smaller frame than the op's largest uses the start of each plane.
    if (!all_.data) return;
    if (frame.samples > all_.samples || frame.height > all_.height || frame.width > all_.width) {
      throw Failure{"the scratch is smaller than the frame"};
    }
    all_.height = frame.height, all_.row_stride = all_.width = frame.width;
  }

  Planes scratch(int channels) {
    if ((used_ += channels) > all_.channels) throw Failure{"the scratch has too few channels"};
    return all_.slice(used_ - channels, channels);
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
void run_stages(const FrStages& args, const Planes& frame, Chain chain, int64_t /*cost*/ = 0) {
  Launches launches(args, frame);
  chain(launches);
}

}  // namespace fr
