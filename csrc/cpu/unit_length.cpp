// A row of all channels is read once, and is summed and scaled while it is in the cache.
#include "common/unit_length.h"

#include "cpu/channels.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

template <typename T, bool kBackward>
class UnitLength {
  using V = Vec<T>;

 public:
  explicit UnitLength(const FrUnitLength& args)
      : channels_(args.image.size[1]),
        width_(width_of(args.image)),
        least_square_(T(args.shortest * args.shortest)),
        image_(args.image),
        grad_(kBackward ? args.grad : args.image),
        out_(args.out),
        rows_(1 + kBackward, channels_ * whole_vectors<T>(width_)) {}

  void operator()(int64_t n, int top, int bottom) {
    const Slab<T> features{rows_[0], kLanes<T>, channels_};
    const Slab<T> grads{rows_[kBackward], kLanes<T>, channels_};
    for (int y = top; y < bottom; ++y) {
      const ChannelRun run{n, 0, channels_, y};
      image_.read(run, features);
      if (kBackward) grad_.read(run, grads);
      for (int x = 0; x < width_; x += kLanes<T>) scale(features.at(0, x), grads.at(0, x));
      out_.write(run, features, 1);
    }
  }

 private:
  // Overwrites one vector of pixels with its result.
  FR_INLINE void scale(T* features, const T* grads) const {
    const int64_t end = channels_ * kLanes<T>;
    V square{}, dot{};
    for (int64_t i = 0; i < end; i += kLanes<T>) {
      square += load(features + i) * load(features + i);
      if (kBackward) dot += load(features + i) * load(grads + i);
    }
    const UnitScale<V> unit(square, dot, least_square_);
    for (int64_t i = 0; i < end; i += kLanes<T>) {
      const V feature = load(features + i);
      store(features + i,
            kBackward ? unit.gradient(feature, load(grads + i)) : unit.value(feature));
    }
  }

  int64_t channels_;
  int width_;
  T least_square_;
  ChannelMover<T> image_, grad_, out_;
  Rows<T> rows_;
};

void unit_length(const FrUnitLength& args) {
  const FrTensor& image = args.image;
  const Extent extent{image.size[0], height_of(image), 4 * image.size[1] * image.size[3]};
  with_working_type(image, args.out, [&](auto zero) {
    using T = decltype(zero);
    args.grad.data ? for_each_band<UnitLength<T, true>>(args.context, extent, args)
                   : for_each_band<UnitLength<T, false>>(args.context, extent, args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_unit_length(const FrUnitLength* args, int size) {
  return fr::enter(args, size, fr::unit_length);
}
