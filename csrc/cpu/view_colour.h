// The terms of a view that compare every channel: the photometric one, and what SSIM needs.
#pragma once

#include "common/penalty.h"
#include "cpu/view.h"

namespace fr {

// Warps the source and scores the photometric term. For SSIM it leaves `warped`, `masked` under
// mask_images, and in `slope` the warp's two derivatives for each channel.
template <typename T>
class ViewColour {
  using V = Vec<T>;

 public:
  ViewColour(const ViewSample& view, const FrLoss& loss, RowSums& sums)
      : view_(view),
        width_(width_of(view.flow)),
        penalty_(view.penalty(FR_PIXELWISE)),
        image_mask_(view.image_mask()),
        source_(view.source, view.flow, view.offset, view.zeros),
        target_(view.target, width_),
        mask_(image_mask_, width_, 1),
        rows_(loss, sums, width_),
        out_(view, FR_PIXELWISE),
        scratch_(kFields, width_) {}

  void operator()(int64_t, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      source_.locate(y);
      for (int64_t c = 0; c < view_.target.size[1]; ++c) {
        warp(c, y);
        if (view_.has(FR_PIXELWISE)) penalize(c, y);
      }
      if (!view_.gradients[FR_PIXELWISE].data) continue;
      const T* sums[] = {scratch_[kSumX], scratch_[kSumY]};
      out_.put(y, [&](int axis, int x) FR_LAMBDA { return load(sums[axis] + x); });
    }
  }

 private:
  enum Field { kWarped, kMasked, kAlongX, kAlongY, kSumX, kSumY, kFields };

  FR_NO_INLINE void warp(int64_t c, int y) {
    const FrTensor* const planes[] = {&view_.warped, &view_.masked, &view_.slope, &view_.slope};
    for (int i = 0; i < kSumX; ++i) {
      const int64_t row = index_of(*planes[i], 0, i < kAlongX ? c : 2 * c + i - kAlongX, y);
      at_[i] = planes[i]->data ? data_of<T>(*planes[i]) + row : scratch_[i];
    }
    T *const a = at_[kWarped], *const b = at_[kMasked];
    T *const along_x = at_[kAlongX], *const along_y = at_[kAlongY];
    const T *target = target_.row(0, c, y), *mask = mask_.row(0, 0, y);
    const auto warped = source_.channel(c);
    const Ahead next(view_.target, 0, c, y + 1);
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const Sample<V> sample = warped(x);
      const V m = load(mask + x);
      store(a + x, sample.value * m), store(b + x, load(target + x) * m);
      store(along_x + x, sample.along_x * m), store(along_y + x, sample.along_y * m);
      next.fetch(x);
    }
  }

  FR_NO_INLINE void penalize(int64_t c, int y) {
    const Penalty<T> penalty = penalty_;
    const T *a = at_[kWarped], *b = at_[kMasked], *along_x = at_[kAlongX], *along_y = at_[kAlongY];
    const T* mask = rows_.upstream(0, c, y);
    T *const sum_x = scratch_[kSumX], *const sum_y = scratch_[kSumY];
    const bool finite = rows_.put(0, c, y, [&](int x) FR_LAMBDA {
      const auto found = penalty.evaluate(load(a + x) - load(b + x));
      const V grad = load(mask + x) * found.slope;
      store(sum_x + x, grad * load(along_x + x) + (c ? load(sum_x + x) : V{}));
      store(sum_y + x, grad * load(along_y + x) + (c ? load(sum_y + x) : V{}));
      return found.value;
    });
    if (!finite) rows_.hide(mask, sum_x), rows_.hide(mask, sum_y);
  }

  const ViewSample& view_;
  int width_;
  Penalty<T> penalty_;
  FrTensor image_mask_;
  Sampler<T> source_;
  Reader<T> target_, mask_;
  LossRows<T> rows_;
  FlowWriter<T> out_;
  Rows<T> scratch_;
  T* at_[kSumX] = {};  // the latest row of each field
};

// Finds the flow's gradient from `grad_warped`, which is SSIM's gradient of the warped image.
template <typename T>
class ViewWarpBackward {
 public:
  explicit ViewWarpBackward(const ViewSample& view) : view_(view), out_(view, FR_SSIM) {}

  void operator()(int64_t, int top, int bottom) {
    const FrTensor &grads = view_.grad_warped, &slopes = view_.slope;
    const int64_t channels = grads.size[1], plane = grads.stride[1];
    for (int y = top; y < bottom; ++y) {
      const T* grad = data_of<T>(grads) + index_of(grads, 0, 0, y);
      const T* slope = data_of<T>(slopes) + index_of(slopes, 0, 0, y);
      out_.put(y, [&](int axis, int x) FR_LAMBDA {
        Vec<T> sum{};
        for (int64_t c = 0; c < channels; ++c) {
          sum += weighted(load(grad + c * plane + x), load(slope + (2 * c + axis) * plane + x));
        }
        return sum;
      });
    }
  }

 private:
  const ViewSample& view_;
  FlowWriter<T> out_;
};

}  // namespace fr
