// What the workers of the fused step share. Each serves one sample of one view.
#pragma once

#include "common/step.h"
#include "cpu/footprint.h"
#include "cpu/loss.h"
#include "cpu/parallel.h"

namespace fr {

// A view cut down to one sample, with its flows in pixels and its mask made.
struct ViewSample : FlowView {
  FrContext context;

  // Sums into the slot of `part`, over a map like x.
  template <typename T>
  FrLoss loss(int part, const FrTensor& x, const FrTensor& weights) const {
    FrLoss into{};
    into.context = context, into.x = x, into.mask = weights;
    into.total = narrowed<T>(sums, 1, slots[part], 1);
    into.weight = narrowed<T>(into.total, 2, 1, 1);
    return into;
  }

  // The mask as it weighs a map, and as it multiplies the images. One of them is absent.
  FrTensor map_mask() const { return mask_images ? FrTensor{} : mask; }
  FrTensor image_mask() const { return mask_images ? mask : FrTensor{}; }
};

// Samples an image where the flow points, a row at a time.
template <typename T>
class Sampler {
  using V = Vec<T>;

 public:
  Sampler(const FrTensor& image, const FrTensor& flow, const FrTensor& offset, int64_t zeros)
      : args_{{},         image, flow,        offset,
              {},         {},    FR_BILINEAR, zeros ? FR_PAD_ZEROS : FR_PAD_BORDER,
              FR_FOR_WARP},
        run_(args_, image) {}

  void locate(int y) {
    y_ = y;
    run_.for_each(0, y, y + 1, [&](int, int) { row_ = run_.row(y); });
  }

  // Gives at(x), a vector of the located row. Past the row's end its value is 0.
  FR_INLINE auto channel(int64_t c) const {
    const T* plane = data_of<T>(args_.source) + index_of(args_.source, 0, c);
    const Ahead next(args_.flow, 0, c % 2, y_ + 1), other(args_.flow, 0, 1 - c % 2, y_ + 1);
    return [=, row = row_, frame = run_.frame, width = run_.width](int x) FR_LAMBDA {
      const Footprint<T>& at = row[unsigned(x) / kLanes<T>];
      next.fetch(x), other.fetch(x), fetch_block(plane, 3 * int64_t{frame.down}, at);
      Sample<V> sample(load_quad(plane, at, frame), at.x.fraction, at.y.fraction);
      if (at.kind == at.kEdge) sample.value = lane_indices<V>() < width - x ? sample.value : V{};
      return sample;
    };
  }

 private:
  FrWarp args_;
  Run<T> run_;
  const Footprint<T>* row_ = nullptr;
  int y_ = 0;
};

// Takes the gradient of a flow in pixels to that of the flow as it was given.
template <typename T>
class FlowWriter {
 public:
  FlowWriter(const ViewSample& view, int part)
      : view_(view),
        u_(view.flow, width_of(view.flow)),
        v_(view.flow, width_of(view.flow)),
        tensor_(view.gradients[part]),
        out_(tensor_) {}

  // at(axis, x) gives the gradient. Where the flow is NaN it is 0, as in the warp.
  template <typename At>
  FR_INLINE void put(int y, At at) {
    const T *u = u_.row(0, 0, y), *v = v_.row(0, 1, y);
    for (int axis = 0; axis < 2; ++axis) {
      const T gain = T(view_.gain[axis]);
      const Ahead next(tensor_, 0, axis, y + 1);
      out_.put(0, axis, y, [&](int x) FR_LAMBDA {
        const Vec<T> a = load(u + x), b = load(v + x), gradient = gain * at(axis, x);
        next.fetch(x);
        return ((a == a) & (b == b)) ? gradient : Vec<T>{};
      });
    }
  }

 private:
  const ViewSample& view_;
  Reader<T> u_, v_;
  const FrTensor& tensor_;
  Writer<T> out_;
};

// Runs a Worker(view, loss, sums) over the rows of the flow, and writes its sums.
template <typename Worker>
void sum_rows(const ViewSample& view, const FrLoss& loss, int cost, int halo = 0) {
  RowSums sums(loss, height_of(view.flow));
  const Extent extent{1, height_of(view.flow), cost * view.flow.size[3], halo};
  for_each_band<Worker>(view.context, extent, view, loss, sums);
  sums.write_totals();
}

}  // namespace fr
