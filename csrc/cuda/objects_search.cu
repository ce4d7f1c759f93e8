#include "common/objects/nearby.h"
#include "common/objects/search.h"
#include "cuda/stages.cuh"

namespace fr::objects {

// A whole round. A block weighs the offers of its tile and of a rim around it, into shared memory.
template <typename Texture>
struct RoundInTile : Bounds<float, 256, 1> {
  static constexpr int kRim = Texture::kRadius, kTileHeight = 16, kOffers = 4;
  static constexpr int kWidth = kWarp + 2 * kRim, kArea = kWidth * (kTileHeight + 2 * kRim);

  Weigh<Texture> weigh;
  Choose<kRim> choose;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int n = int(tiling.plane()), top = tiling.top() - kRim, left = tiling.left() - kRim;
    // Planes of the frame's size, of which only this region exists.
    Planes changes;
    changes.data = shared<float>() - (int64_t{top} * kWidth + left);
    changes.channel_stride = kArea, changes.row_stride = kWidth;
    changes.height = tiling.height, changes.width = tiling.width;

    Weigh<Texture> first = weigh;
    first.changes = changes;
    FR_NO_UNROLL for (int i = thread_index(); i < kArea; i += kMostThreads) {
      const int y = top + i / kWidth, x = left + i % kWidth;
      if (tiling.has(y, x)) first(OnePixel{n, y, x});
    }
    __syncthreads();
    Choose<kRim> second = choose;
    second.changes = changes;
    FR_NO_UNROLL for (int i = thread_y(); i < kTileHeight; i += kMostThreads / kWarp) {
      const int y = tiling.top() + i, x = tiling.left() + thread_x();
      if (tiling.has(y, x)) second(OnePixel{n, y, x});
    }
  }
};

template <typename Texture>
void add_round(Launches& stages, Weigh<Texture> weigh, Choose<Texture::kRadius> choose) {
  using Kernel = RoundInTile<Texture>;
  Kernel kernel{{}, weigh, choose, stages.tiling};
  kernel.tiling.tile_height = Kernel::kTileHeight;
  stages.stream.launch(kernel, Kernel::kOffers * Kernel::kArea * sizeof(float),
                       {kWarp, Kernel::kMostThreads / kWarp});
}

}  // namespace fr::objects

const char* flowrecon_fit_search(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::search);
}

const char* flowrecon_fit_nearby(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::nearby);
}
