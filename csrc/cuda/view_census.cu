// The census term of a view, from the warped image to its sums. It leaves one map, the mask times
// the penalty's slope, from which the backward pass finds the warped image's gradient.
#include "cuda/batch.cuh"
#include "cuda/census.cuh"

namespace fr {
namespace {

template <typename T, int kRadius, bool kBackward>
struct ViewCensus : Bounds<T, kWarp * kWarps, kRadius == 2 ? 5 : 0> {
  using Window = CensusWindow<T, kRadius, kBackward>;
  static constexpr int kRun = sizeof(T) == 4 ? 4 : 1;
  // The rows of a strip set the rounding of its sum, so they depend on the view's size alone.
  static constexpr int kMostRows = kRadius == 1 ? 34 : 64 - 2 * kRadius;
  static_assert(fills_a_slot(kMostRows, kWarps* Window::kWidth));
  using Values = Run<T, kRun>;

  Tiling tiling;
  Strided<T> warped, target, mask, slope, grad_warped;
  Penalty<T> penalty;
  Slots<T> slots;
  Factor<T> factor;

  explicit ViewCensus(const FlowView& view)
      : tiling(strips(view.warped)),
        warped(view.warped),
        target(view.target),
        mask(view.mask),
        slope(view.slope),
        grad_warped(view.grad_warped),
        penalty(view.penalty(FR_PIXELWISE)),
        slots(view, FR_PIXELWISE, tiling),
        factor(view, FR_PIXELWISE) {}

  static Tiling strips(const FrTensor& t) {
    const int rows = ceil_div(height_of(t), ceil_div(height_of(t), kMostRows));
    const int walked = ceil_div(rows + 2 * kRadius, kRun) * kRun;
    return {t.size[0], height_of(t), width_of(t), walked - 2 * kRadius, kWarps * Window::kWidth};
  }

  static bool serves(const FlowView& view) { return view.radius == kRadius; }

  FR_DEVICE void operator()(const Tile& tile) const {
    Sums<T> sums;
    const int left = tile.left + thread_y() * Window::kWidth;
    if (left < tiling.width) walk(tile.n, tile.top, left, sums);
    if (!kBackward) slots.put(tile, sums);
  }

  static FR_DEVICE Line<T> line(const Strided<T>& t, int64_t n, int x, int y) {
    return of_type(t.column(n, 0, x, y));
  }

  // What lies outside the frame reaches only the rim, which weighs 0, so zeros stand for it.
  FR_DEVICE void walk(int64_t n, int top, int left, Sums<T>& sums) const {
    const int x = left - kRadius + thread_x(), column = clamp(x, 0, tiling.width - 1);
    const int height = at_most(tiling.tile_height, tiling.height - top);
    const int owned = is_within(x - left, Window::kWidth) && x == column ? height : 0;
    const bool between_rims = x >= kRadius && x < tiling.width - kRadius;
    const int inner = between_rims ? at_least(tiling.height - 2 * kRadius, 0) : 0;
    const T weight = grey_weight<T>(0, 1);
    const T gain = kBackward ? factor.of(n) * weight * CensusPair<T>::slope_factor() : 0;
    Window window;
    FR_NO_UNROLL for (int done = -2 * kRadius; done < height; done += kRun) {
      const int y = top + done;
      const auto inside = [&](int k) {
        return x == column && is_within(y + kRadius + k, tiling.height);
      };
      const auto read = [&](const Strided<T>& t) {
        return line(t, n, column, y + kRadius).template fetch_where<kRun>(inside).values();
      };
      const auto wanted = [&](int k) { return is_within(done + k, owned); };
      const auto counts = [&](int k) { return wanted(k) && is_within(y + k - kRadius, inner); };
      const Values a = read(warped), b = read(target),
                   upstream = kBackward ? read(slope) : Values{};
      Values masks = run_of<kRun>([&](int k) { return T(counts(k) ? 1 : 0); });
      if (!kBackward && mask)
        masks = line(mask, n, column, y).template fetch_where<kRun>(counts).values();
      const Values found = run_of<kRun>([&](int k) {
        return window.push({weight * (a[k] - T(kMidGrey)), weight * (b[k] - a[k]), upstream[k]});
      });
      if constexpr (kBackward) {
        line(grad_warped, n, column, y)
            .store_where(run_of<kRun>([&](int k) { return gain * found[k]; }), wanted);
      } else {
        Sloped<T> terms[kRun];
        penalty.evaluate(found.at, terms);
        FR_UNROLL for (int k = 0; k < kRun; ++k) {
          if (masks[k] != 0) sums.total += masks[k] * terms[k].value, sums.weight += masks[k];
        }
        const Values slopes =
            run_of<kRun>([&](int k) { return weighted(masks[k], terms[k].slope); });
        line(slope, n, column, y).store_where(slopes, wanted);
      }
    }
  }
};

template <typename T, bool kBackward, int kRadius = 1>
void census(const FrContext& context, const Views& views) {
  using Task = ViewCensus<T, kRadius, kBackward>;
  launch_each<Task>(context, views, Task::serves);
  if constexpr (kRadius < 3) census<T, kBackward, kRadius + 1>(context, views);
}

}  // namespace
}  // namespace fr

const char* flowrecon_census_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    using T = decltype(zero);
    (views[0].factors.data ? fr::census<T, true> : fr::census<T, false>)(context, views);
  });
}
