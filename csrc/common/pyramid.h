// One level of a clip's pyramid: which planes and pixels it reads, and their weights.
#pragma once

#include "common/census.h"

namespace fr {

template <typename T>
class PyramidLevel {
 public:
  int stride, taps, first_tap;
  int64_t length, channels, parts;  // of the level; and the source's channels in each of those

  PyramidLevel(const FrPyramid& args, int index)
      : stride(int(args.levels[index].stride)),
        taps(int(args.levels[index].taps)),
        first_tap((stride - taps) / 2),
        length(args.length),
        channels(args.out[index].size[1] / length),
        parts(args.levels[index].grey ? args.source.size[1] / length : 1),
        channel_step_(args.channel_step),
        time_step_(args.time_step) {
    for (int c = 0; c < 3; ++c) weights_[c] = T(grey_weight<double>(c, parts) / 255 / taps / taps);
  }

  // One of the channel and the part is 0.
  FR_INLINE int64_t source_plane(int64_t t, int64_t channel, int64_t part) const {
    return (channel + part) * channel_step_ + t * time_step_;
  }
  FR_INLINE int64_t plane(int64_t t, int64_t channel) const { return channel * length + t; }
  FR_INLINE T weight(int64_t part) const {
    return part == 0 ? weights_[0] : part == 1 ? weights_[1] : weights_[2];
  }

 private:
  int64_t channel_step_, time_step_;
  T weights_[3];
};

inline int count_levels(const FrPyramid& args) {
  int count = 0;
  while (count < FR_MAX_LEVELS && args.out[count].data) ++count;
  return count;
}

}  // namespace fr
