// The penalty on a view's round trip. It leaves in `pull` what the opposite flow's taps share.
#pragma once

#include "cpu/view.h"

namespace fr {

template <typename T>
class ViewTrip {
  using V = Vec<T>;

 public:
  ViewTrip(const Scene& scene, const FrLoss& loss, RowSums& sums)
      : scene_(scene),
        width_(width_of(scene.flow)),
        opposite_(scene.opposite, scene.flow, FrTensor{}, false),
        u_(scene.flow, width_),
        v_(scene.flow, width_),
        rows_(loss, sums, width_),
        gradient_(scene.gradients[FR_TRIP]),
        pull_(scene.pull),
        scratch_(2 * kFields, width_) {}

  void operator()(int64_t, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      travel(y);
      const auto row = [&](Field field, int axis) {
        return [from = at(field, axis)](int x) FR_LAMBDA { return load(from + x); };
      };
      bool finite = true;
      for (int axis = 0; axis < 2; ++axis) finite &= rows_.put(0, axis, y, row(kValue, axis));
      for (int axis = 0; axis < 2; ++axis) {
        if (!finite) {
          const T* mask = rows_.upstream(0, 0, y);
          rows_.hide(mask, at(kGradient, axis)), rows_.hide(mask, at(kPull, axis));
        }
        if (scene_.gradients[FR_TRIP].data) gradient_.put(0, axis, y, row(kGradient, axis));
        if (scene_.pull.data) pull_.put(0, axis, y, row(kPull, axis));
      }
    }
  }

 private:
  enum Field { kValue, kGradient, kPull, kFields };

  T* at(Field field, int axis) const { return scratch_[2 * field + axis]; }

  FR_NO_INLINE void travel(int y) {
    opposite_.locate(y);
    const auto back_u = opposite_.channel(0), back_v = opposite_.channel(1);
    const Penalty<T> penalty(scene_.penalty(FR_TRIP));
    const T *u = u_.row(0, 0, y), *v = v_.row(0, 1, y), *mask = rows_.upstream(0, 0, y);
    const T gain[] = {T(scene_.gain[0]), T(scene_.gain[1])};
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const Sample<V> back[] = {back_u(x), back_v(x)};
      const Trip<V> trip(penalty, load(u + x), load(v + x), back[0].value, back[1].value);
      const V m = load(mask + x), pulls[] = {m * trip.miss[0].slope, m * trip.miss[1].slope};
      for (int axis = 0; axis < 2; ++axis) {
        store(at(kValue, axis) + x, trip.miss[axis].value);
        store(at(kGradient, axis) + x, gain[axis] * trip.gradient(axis, pulls, back));
        store(at(kPull, axis) + x, gain[axis] * pulls[axis]);
      }
    }
  }

  const Scene& scene_;
  int width_;
  Sampler<T> opposite_;
  Reader<T> u_, v_;
  LossRows<T> rows_;
  Writer<T> gradient_, pull_;
  Rows<T> scratch_;
};

}  // namespace fr
