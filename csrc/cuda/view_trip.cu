// The penalties on a view's round trip and on its hidden pixels, from its finished mask.
#include "cuda/view.cuh"

namespace fr {
namespace {

template <typename T>
struct Travelling : Pixelwise<T> {
  View<Access<T, T>> opposite;
  Planes<T> mask;
  Penalty<T> penalty;

  explicit Travelling(const FlowView& view)
      : Pixelwise<T>(view, view.flow),
        opposite(view.opposite),
        mask(view.mask),
        penalty(view.penalty(FR_TRIP)) {}

  // Calls use(taps, back, trip) for the vector that starts at (x, y).
  template <typename Use>
  FR_DEVICE void travel(int64_t n, int x, int y, T u, T v, Use use) const {
    Taps<T> taps(opposite, opposite.sample(n), false, x, y, u, v);
    const Sample<T> back[] = {taps.next(this->gain[0]), taps.next(this->gain[1])};
    use(taps, back, Trip<T>(penalty, u, v, back[0].value, back[1].value));
  }
};

template <typename T, typename Base = Travelling<T>>
struct Score : Base {
  Penalty<T> charge;
  Slots<T> trip_slots, hidden_slots;

  explicit Score(const FlowView& view)
      : Base(view),
        charge(view.penalty(FR_HIDDEN)),
        trip_slots(view, FR_TRIP, this->tiling),
        hidden_slots(view, FR_HIDDEN, this->tiling) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int x = tile.left + thread_x();
    const Walk<T> masks(this->mask, tile.n, at_most(x, this->tiling.width));
    Sums<T> trips, hidden;
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const T m = this->mask ? masks.at(y).get() : 1;
      if (hidden_slots) hidden.total += charge.value(1 - m);
      if (!trip_slots || m == 0) return;
      this->travel(tile.n, x, y, u, v, [&](const Taps<T>&, const Sample<T>*, const Trip<T>& trip) {
        trips.total += m * (trip.miss[0].value + trip.miss[1].value), trips.weight += 2 * m;
      });
    });
    if (trip_slots) trip_slots.put(tile, trips);
    if (hidden_slots) hidden_slots.put(tile, hidden);
  }
};

// The opposite view adds to both gradients at the same time, so every addition is atomic.
template <typename T, typename Base = Travelling<T>>
struct Return : Base {
  Planes<T> gradient;
  View<Access<T, T>> returned;
  Factor<T> factor;

  explicit Return(const FlowView& view)
      : Base(view),
        gradient(view.gradients[0]),
        returned(view.gradients[1]),
        factor(view, FR_TRIP) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int64_t n = tile.n;
    const int x = at_most(tile.left + thread_x(), this->tiling.width);
    const Walk<T> masks(this->mask, n, x), results(gradient, n, x);
    const T scale = factor.of(n);
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const T visible = this->mask ? masks.at(y).get() : 1, m = scale * visible;
      if (visible == 0) return;
      this->travel(
          n, x, y, u, v, [&](const Taps<T>& taps, const Sample<T>(&back)[2], const Trip<T>& trip) {
            const T pulls[] = {m * trip.miss[0].slope, m * trip.miss[1].slope};
            FR_UNROLL for (int axis = 0; axis < 2; ++axis) {
              if (gradient)
                results.at(y, axis).add(this->gain[axis] * trip.gradient(axis, pulls, back));
            }
            const T shares[] = {this->gain[0] * pulls[0], this->gain[1] * pulls[1]};
            if (returned.tensor.data) taps.scatter(returned, n, shares);
          });
    });
  }
};

}  // namespace
}  // namespace fr

const char* flowrecon_trip_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    using T = decltype(zero);
    views[0].factors.data ? fr::launch_each<fr::Return<T>>(context, views)
                          : fr::launch_each<fr::Score<T>>(context, views);
  });
}
