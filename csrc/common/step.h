// The views and columns of the fused step, and the formulas that it adds to those of the ops.
#pragma once

#include <string.h>

#include <vector>

#include "common/entry.h"
#include "common/penalty.h"
#include "common/resample.h"

namespace fr {

template <typename A, typename B, typename C>
struct Record : A, B, C {
  using Tensors = A;
  using Integers = B;
  using Reals = C;
};

template <typename R>
std::vector<R> read_records(const FrTensor* tensors, const FrTensor* end,
                            const FrNumbers& numbers) {
  constexpr int64_t kIntegers = 1 + sizeof(typename R::Integers) / 8;
  constexpr int64_t kReals = sizeof(typename R::Reals) / 8;
  const int64_t count = numbers.integer_count / kIntegers;
  bool fits = count > 0 && numbers.integer_count == count * kIntegers &&
              numbers.real_count == count * kReals;
  std::vector<R> records(fits ? size_t(count) : 0);
  for (size_t i = 0; i < records.size(); ++i) {
    const int64_t* integers = numbers.integers + i * kIntegers;
    FrTensor own[sizeof(typename R::Tensors) / sizeof(FrTensor)] = {};
    for (size_t k = 0; k < sizeof own / sizeof *own; ++k) {
      if ((*integers >> k & 1) && (fits = fits && tensors != end)) own[k] = *tensors++;
    }
    memcpy(static_cast<typename R::Tensors*>(&records[i]), own, sizeof own);
    memcpy(static_cast<typename R::Integers*>(&records[i]), integers + 1, 8 * (kIntegers - 1));
    memcpy(static_cast<typename R::Reals*>(&records[i]), numbers.reals + i * kReals, 8 * kReals);
  }
  if (!fits || tensors != end) throw Failure{"the library does not match the Python package"};
  return records;
}

// Calls run(context, records, zero), with a zero of the type to compute in.
template <typename R, typename Run>
const char* enter_all(const FrContext* context, int size, Run run) {
  const int rest = size - int(sizeof(FrNumbers)), each = int(sizeof(FrTensor));
  const int count = at_least((rest - int(sizeof *context)) / each, 1);
  return enter(context, rest - count * each, [&](const FrContext&) {
    const auto* tensors = reinterpret_cast<const FrTensor*>(context + 1);
    const auto* numbers = reinterpret_cast<const FrNumbers*>(tensors + count);
    const std::vector<R> records = read_records<R>(tensors, tensors + count, *numbers);
    with_working_type(*tensors, *tensors, [&](auto zero) { run(*context, records, zero); });
  });
}

struct FlowView : Record<FrViewTensors, FrViewIntegers, FrViewReals> {
  bool has(int part) const { return slots[part] >= 0; }
  FrPenalty penalty(int part) const { return {squared[part], eps[part], exponent[part]}; }

  // For a loss that lacks its images yet.
  FrSmoothness smoothness(FrLoss loss) const {
    loss.x = flow, loss.y = image;
    return {loss, order, gaussian, last_edge, per_stencil, penalty(FR_SMOOTHNESS), edge};
  }
};

using Views = std::vector<FlowView>;

// Moves the start of a tensor of T along a dimension, and keeps `count` elements from there.
template <typename T>
FrTensor narrowed(FrTensor t, int dim, int64_t first, int64_t count) {
  if (t.data) t.data = data_of<T>(t) + first * t.stride[dim], t.size[dim] = count;
  return t;
}

// The warped image at one position, and its derivatives along the flow.
template <typename V>
struct Sample {
  V value, along_x{}, along_y{};

  FR_INLINE Sample(const Quad<V>& q, V right, V down) : value(interpolate(q, right, down)) {
    add_slopes(q, right, down, broadcast<V>(1.0f), along_x, along_y);
  }
};

// The forward-backward consistency of one vector: the penalty on its sum with the opposite flow at
// its end, in pixels.
template <typename V>
struct Mismatch {
  Sloped<V> errors[2];

  template <typename T>
  FR_INLINE Mismatch(const Penalty<T>& penalty, V u, V v, V back_u, V back_v) {
    const V sums[] = {u + back_u, v + back_v};
    penalty.evaluate(sums, errors);
  }

  // The flow's gradient, from those of the sum's u and v. These are the warped opposite flow's too.
  static FR_INLINE V gradient(int axis, const V (&grads)[2], const Sample<V> (&back)[2]) {
    return grads[axis] + (axis ? grads[0] * back[0].along_y + grads[1] * back[1].along_y
                               : grads[0] * back[0].along_x + grads[1] * back[1].along_x);
  }
};

// Along one axis, the share of each of `size` pixels that lies inside the margin of a frame's side.
// Only the first and the last pixel that reach inside can do so in part.
template <typename T>
class Inside {
 public:
  Inside(int64_t margin, int64_t side, int64_t size) {
    const auto share = [&](int64_t i) {
      const int64_t start = i * side / size, end = ceil_div((i + 1) * side, size);
      const int64_t inside = at_most(end, side - margin) - at_least(start, margin);
      return T(at_least<int64_t>(inside, 0)) / T(at_least<int64_t>(end - start, 1));
    };
    const int64_t first = margin * size / side, last = ceil_div((side - margin) * size, side) - 1;
    first_ = T(first), last_ = T(last), at_first_ = share(first), at_last_ = share(last);
  }

  template <typename V>
  FR_INLINE V operator()(V pixel) const {
    const V share = pixel == first_  ? broadcast<V>(at_first_)
                    : pixel == last_ ? broadcast<V>(at_last_)
                                     : broadcast<V>(1.0f);
    return ((pixel >= first_) & (pixel <= last_)) ? share : V{};
  }

 private:
  T first_, last_, at_first_, at_last_;
};

// A view's mask, without the factor that the caller gives.
template <typename T>
struct Masking {
  int occlusion;
  bool in_frame, uncropped, has_margin;
  T threshold, k, limit;
  T right, bottom, source_right, source_bottom;  // the last pixels of the flow and of the source
  Inside<T> across, down;
  int64_t start;
  const int64_t* step;

  explicit Masking(const FlowView& view)
      : occlusion(int(view.occlusion)),
        in_frame(view.in_frame != 0),
        uncropped(view.offset.data != nullptr),
        has_margin(view.margin != 0),
        threshold(T(view.threshold)),
        k(T(1 / (1 - view.relative_miss))),
        limit(T(view.absolute_miss / (1 - view.relative_miss))),
        right(T(width_of(view.flow) - 1)),
        bottom(T(height_of(view.flow) - 1)),
        source_right(uncropped ? T(width_of(view.source) - 1) : right),
        source_bottom(uncropped ? T(height_of(view.source) - 1) : bottom),
        across(view.margin, view.frame[1], view.flow.size[3]),
        down(view.margin, view.frame[0], view.flow.size[2]),
        start(view.start),
        step(data_of<int64_t>(view.step)) {}

  FR_INLINE int occlusion_now() const {
    return step && *step < start ? int{FR_NO_OCCLUSION} : occlusion;
  }

  // 1 where the flow and the opposite flow at its end pass the consistency test, and otherwise 0.
  template <typename V>
  FR_INLINE V consistent(V u, V v, V back_u, V back_v) const {
    const V miss_x = back_u + k * u, miss_y = back_v + k * v, slack = broadcast<V>(1 - k * k);
    const V excess = (miss_x * miss_x + slack * u * u) + (miss_y * miss_y + slack * v * v);
    // A huge vector overflows, and a fused multiply-add may leave the negative infinity.
    const auto passes = (excess <= limit) & (excess > broadcast<V>(-INFINITY));
    return passes ? broadcast<V>(1.0f) : V{};
  }

  // `seen` is the range map, the result of `consistent`, or 1. The pixel lies at (x, y) in the
  // flow, and at (source_x, source_y) in the source.
  template <typename V>
  FR_INLINE V value(V seen, V u, V v, V x, V y, V source_x, V source_y) const {
    const V one = broadcast<V>(1.0f);
    seen = at_most(seen, one);
    if (threshold > 0) seen = seen >= threshold ? one : V{};
    // Nothing comes back from outside the crop, which is no sign of an occlusion.
    if (uncropped) seen = lands(u, x, right, lands(v, y, bottom, seen, one), one);
    if (has_margin) seen *= across(x) * down(y);
    if (!in_frame) return seen;
    return lands(u, source_x, source_right, lands(v, source_y, source_bottom, seen, V{}), V{});
  }

 private:
  // Adding the pixel's index to the shift would round a vector that barely leaves.
  template <typename V>
  static FR_INLINE V lands(V shift, V pixel, T last, V inside, V outside) {
    return ((shift >= -pixel) & (shift <= last - pixel)) ? inside : outside;
  }
};

// The pixel of a shared mask, along a side of `from` pixels, that stands for pixel i of `to`.
FR_INLINE int subsampled(int i, int from, int to) { return int(int64_t{i} * from / to); }

struct ColumnRecord : Record<FrColumnTensors, FrColumnIntegers, FrColumnReals> {};

template <typename T>
class Column : FrColumnIntegers, FrColumnReals {
 public:
  explicit Column(const ColumnRecord& r)
      : FrColumnIntegers(r),
        FrColumnReals(r),
        sums_(r.sums, 0),
        grad_(r.grad, index),
        result_(r.grad.data ? Samples(r.factors, column) : Samples(r.total, index)),
        weight_(r.weight, index) {}

  // add(values, count) sums that many, which lie 2 elements apart. Only the `leader` writes.
  template <typename Add>
  FR_INLINE void finish(int64_t n, bool leader, Add add) const {
    const double sum = grad_.data ? *grad_.at(n) : add(sums_.at(n) + 2 * first, count) + bias;
    const T* weights = sums_.at(n) + 2 * weight_first + weight_side;
    const double mass = add(weights, weight_count) * weight_scale + weight_bias;
    if (!leader) return;
    *result_.at(n) = T(sum * scale / (per_sample && mass != 0 ? divisor * mass : divisor));
    if (weight_.data) *weight_.at(n) = per_sample ? T(1) : T(mass);
  }

 private:
  // One column of an (N, K) tensor.
  struct Samples {
    T* data;
    int64_t step;

    Samples(const FrTensor& t, int64_t k)
        : data(data_of<T>(narrowed<T>(t, 1, k, 1))), step(t.stride[0]) {}
    FR_INLINE T* at(int64_t n) const { return data + n * step; }
  };

  Samples sums_, grad_, result_, weight_;
};

}  // namespace fr
