// The smoothness of many views in one launch, with their sums left in slots.
#include "cuda/batch.cuh"
#include "cuda/smoothness.cuh"

namespace fr {
namespace {

template <typename T, int kOrder, bool kBackward, bool kDiagonals = false>
struct ViewSmoother : Bounds<T> {
  using Inner = Smoother<T, kOrder, kBackward, kDiagonals>;
  static constexpr int kRows = FR_SLOT_HEIGHT;
  static_assert(fills_a_slot(kRows, Inner::kColumns));

  Inner inner;
  Tiling tiling;
  Slots<T> slots;

  explicit ViewSmoother(const FlowView& view)
      : inner(arguments(view)),
        tiling{view.flow.size[0], height_of(view.flow), width_of(view.flow), kRows,
               inner.tiling.tile_width},
        slots(view, FR_SMOOTHNESS, tiling) {}

  static FrSmoothness arguments(const FlowView& view) {
    FrLoss loss{};
    loss.grad = narrowed<T>(view.factors, 1, view.columns[FR_SMOOTHNESS], 1);
    loss.grad.stride[1] = 0, loss.grad_x = view.gradients[0];
    return view.smoothness(loss);
  }

  static bool serves(const FlowView& view) {
    return view.order == kOrder && view.diagonals == kDiagonals;
  }

  FR_DEVICE void operator()(const Tile& tile) const {
    Sums<T> sums;
    FR_NO_UNROLL for (int done = 0; done < kRows; done += kWarps * Inner::kRun) {
      inner.visit(tile.n, tile.top + done, tile.left, sums);
    }
    if (!kBackward) slots.put(tile, sums);
  }
};

template <typename T, bool kBackward>
void smooth(const FrContext& context, const Views& views) {
  using First = ViewSmoother<T, 1, kBackward>;
  using Second = ViewSmoother<T, 2, kBackward>;
  using Diagonal = ViewSmoother<T, 2, kBackward, true>;
  launch_each<First>(context, views, First::serves);
  launch_each<Second>(context, views, Second::serves);
  launch_each<Diagonal>(context, views, Diagonal::serves);
}

}  // namespace
}  // namespace fr

const char* flowrecon_smooth_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    using T = decltype(zero);
    (views[0].factors.data ? fr::smooth<T, true> : fr::smooth<T, false>)(context, views);
  });
}
