// A view's forward-backward consistency term. It leaves the gradient of the warped opposite flow in
// `grad_warped`, from which a scatter makes that of the opposite flow.
#pragma once

#include "cpu/view.h"

namespace fr {

template <typename T>
class ViewConsistency {
  using V = Vec<T>;

 public:
  ViewConsistency(const ViewSample& view, const FrLoss& loss, RowSums& sums)
      : view_(view),
        width_(width_of(view.flow)),
        opposite_(view.opposite, view.flow, FrTensor{}, false),
        u_(view.flow, width_),
        v_(view.flow, width_),
        rows_(loss, sums, width_),
        gradient_(view.gradients[FR_CONSISTENCY]),
        grad_warped_(view.grad_warped),
        scratch_(2 * kFields, width_) {}

  void operator()(int64_t, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      compare(y);
      const auto row = [&](Field field, int axis) {
        return [from = at(field, axis)](int x) FR_LAMBDA { return load(from + x); };
      };
      bool finite = true;
      for (int axis = 0; axis < 2; ++axis) finite &= rows_.put(0, axis, y, row(kValue, axis));
      for (int axis = 0; axis < 2; ++axis) {
        if (!finite) {
          const T* mask = rows_.upstream(0, 0, y);
          rows_.hide(mask, at(kGradient, axis)), rows_.hide(mask, at(kGradWarped, axis));
        }
        if (view_.gradients[FR_CONSISTENCY].data) gradient_.put(0, axis, y, row(kGradient, axis));
        if (view_.grad_warped.data) grad_warped_.put(0, axis, y, row(kGradWarped, axis));
      }
    }
  }

 private:
  enum Field { kValue, kGradient, kGradWarped, kFields };

  T* at(Field field, int axis) const { return scratch_[2 * field + axis]; }

  FR_NO_INLINE void compare(int y) {
    opposite_.locate(y);
    const auto back_u = opposite_.channel(0), back_v = opposite_.channel(1);
    const Penalty<T> penalty(view_.penalty(FR_CONSISTENCY));
    const T *u = u_.row(0, 0, y), *v = v_.row(0, 1, y), *mask = rows_.upstream(0, 0, y);
    const T gain[] = {T(view_.gain[0]), T(view_.gain[1])};
    for (int x = 0, width = width_; x < width; x += kLanes<T>) {
      const Sample<V> back[] = {back_u(x), back_v(x)};
      const Mismatch<V> mismatch(penalty, load(u + x), load(v + x), back[0].value, back[1].value);
      const V m = load(mask + x),
              grads[] = {m * mismatch.errors[0].slope, m * mismatch.errors[1].slope};
      for (int axis = 0; axis < 2; ++axis) {
        store(at(kValue, axis) + x, mismatch.errors[axis].value);
        store(at(kGradient, axis) + x, gain[axis] * mismatch.gradient(axis, grads, back));
        store(at(kGradWarped, axis) + x, gain[axis] * grads[axis]);
      }
    }
  }

  const ViewSample& view_;
  int width_;
  Sampler<T> opposite_;
  Reader<T> u_, v_;
  LossRows<T> rows_;
  Writer<T> gradient_, grad_warped_;
  Rows<T> scratch_;
};

}  // namespace fr
