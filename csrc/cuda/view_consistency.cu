// A view's forward-backward consistency term and its penalty on occluded pixels. Both read the mask
// that the warp kernel has made.
#include "cuda/view.cuh"

namespace fr {
namespace {

template <typename T>
struct Comparing : Pixelwise<T> {
  TensorArg<Access<T, T>> opposite;
  Planes<T> mask;
  Penalty<T> penalty;

  explicit Comparing(const FlowView& view)
      : Pixelwise<T>(view, view.flow),
        opposite(view.opposite),
        mask(view.mask),
        penalty(view.penalty(FR_CONSISTENCY)) {}

  // Calls use(taps, back, mismatch) for the vector that starts at (x, y).
  template <typename Use>
  FR_DEVICE void compare(int64_t n, int x, int y, T u, T v, Use use) const {
    Taps<T> taps(opposite, opposite.sample(n), false, x, y, u, v);
    const Sample<T> back[] = {taps.next(this->gain[0]), taps.next(this->gain[1])};
    use(taps, back, Mismatch<T>(penalty, u, v, back[0].value, back[1].value));
  }
};

template <typename T, typename Base = Comparing<T>>
struct Score : Base {
  Penalty<T> charge;
  Slots<T> consistency_slots, occluded_slots;

  explicit Score(const FlowView& view)
      : Base(view),
        charge(view.penalty(FR_OCCLUDED)),
        consistency_slots(view, FR_CONSISTENCY, this->tiling),
        occluded_slots(view, FR_OCCLUDED, this->tiling) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int x = tile.left + thread_x();
    const Walk<T> masks(this->mask, tile.n, at_most(x, this->tiling.width));
    Sums<T> consistency, occluded;
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const T m = this->mask ? masks.at(y).get() : 1;
      if (occluded_slots) occluded.total += charge.value(1 - m);
      if (!consistency_slots || m == 0) return;
      this->compare(
          tile.n, x, y, u, v, [&](const Taps<T>&, const Sample<T>*, const Mismatch<T>& mismatch) {
            consistency.total += m * (mismatch.errors[0].value + mismatch.errors[1].value),
                consistency.weight += 2 * m;
          });
    });
    if (consistency_slots) consistency_slots.put(tile, consistency);
    if (occluded_slots) occluded_slots.put(tile, occluded);
  }
};

// The opposite view adds to both gradients at the same time, so every addition is atomic.
template <typename T, typename Base = Comparing<T>>
struct ConsistencyBackward : Base {
  Planes<T> gradient;
  TensorArg<Access<T, T>> grad_opposite;
  Factor<T> factor;

  explicit ConsistencyBackward(const FlowView& view)
      : Base(view),
        gradient(view.gradients[0]),
        grad_opposite(view.gradients[1]),
        factor(view, FR_CONSISTENCY) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int64_t n = tile.n;
    const int x = at_most(tile.left + thread_x(), this->tiling.width);
    const Walk<T> masks(this->mask, n, x), results(gradient, n, x);
    const T scale = factor.of(n);
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const T visible = this->mask ? masks.at(y).get() : 1, m = scale * visible;
      if (visible == 0) return;
      this->compare(
          n, x, y, u, v,
          [&](const Taps<T>& taps, const Sample<T>(&back)[2], const Mismatch<T>& mismatch) {
            const T grads[] = {m * mismatch.errors[0].slope, m * mismatch.errors[1].slope};
            FR_UNROLL for (int axis = 0; axis < 2; ++axis) {
              if (gradient)
                results.at(y, axis).add(this->gain[axis] * mismatch.gradient(axis, grads, back));
            }
            const T shares[] = {this->gain[0] * grads[0], this->gain[1] * grads[1]};
            if (grad_opposite.tensor.data) taps.scatter(grad_opposite, n, shares);
          });
    });
  }
};

}  // namespace
}  // namespace fr

const char* flowrecon_consistency_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    using T = decltype(zero);
    views[0].factors.data ? fr::launch_each<fr::ConsistencyBackward<T>>(context, views)
                          : fr::launch_each<fr::Score<T>>(context, views);
  });
}
