// Each warp walks down a strip of its own, and turns a few rows grey at a time.
#include "cuda/census.cuh"
#include "cuda/line.cuh"

namespace fr {
namespace {

template <typename T, int kRadius, bool kBackward>
struct Census : Bounds<T> {
  using Window = CensusWindow<T, kRadius, kBackward>;
  static constexpr int kRun = sizeof(T) == 4 ? 4 : 1;
  using Values = Run<T, kRun>;
  using Cells = Run<CensusCell<T>, kRun>;

  Strided<T> first, second, grad, out;
  int64_t channels;
  T weights[3], outside;  // the last weight is that of any further channel too
  Tiling tiling;

  Census(const FrPair& pair, const FrTensor& a, const FrTensor& b, const FrTensor& result)
      : first(a),
        second(b),
        grad(pair.grad),
        out(result),
        channels(a.size[1]),
        outside(black<T>(channels)),
        tiling{a.size[0], height_of(a), width_of(a), 1, Window::kWidth} {
    for (int c = 0; c < 3; ++c) weights[c] = grey_weight<T>(c, channels);
    tiling.tile_height = tiling.strip_height(pair.context, kWarp, kRun, 2 * kRadius);
    tiling.tile_width *= kWarps;
  }

  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane();
    const int top = tiling.top(), left = tiling.left() + thread_y() * Window::kWidth;
    if (left >= tiling.width) return;
    const int x = left - kRadius + thread_x(), column = clamp(x, 0, tiling.width - 1);
    const int height = at_most(tiling.tile_height, tiling.height - top);
    const int owned = is_within(x - left, Window::kWidth) && x == column ? height : 0;
    Window window;
    FR_NO_UNROLL for (int done = -2 * kRadius; done < height; done += kRun) {
      const Cells cells = read(n, top + done + kRadius, column, x == column);
      const Values sums = run_of<kRun>([&](int k) { return window.push(cells[k]); });
      const auto wanted = [&](int k) { return is_within(done + k, owned); };
      if (!kBackward) out.column(n, 0, column, top + done).store_where(sums, wanted);
      if (kBackward)
        for_each_channel([&](int64_t c, T weight) {
          const T factor = weight * CensusPair<T>::slope_factor();
          const Values grads = run_of<kRun>([&](int k) { return factor * sums[k]; });
          out.column(n, c, column, top + done).store_where(grads, wanted);
        });
    }
  }

  template <typename Visit>
  FR_DEVICE void for_each_channel(Visit visit) const {
    T weight = weights[0], next = weights[1];
    FR_NO_UNROLL for (int64_t c = 0; c < channels; ++c, weight = next, next = weights[2])
        visit(c, weight);
  }

  FR_DEVICE Cells read(int64_t n, int y, int column, bool in_frame) const {
    const auto rows = clamped_run<kRun>(y, tiling.height);
    Cells cells{};
    const Values grads = kBackward ? grad.column(n, 0, column).fetch(rows).values() : Values{};
    for_each_channel([&](int64_t c, T weight) {
      const auto fetched = first.column(n, c, column).fetch(rows);
      const Values b = second.column(n, c, column).fetch(rows).values(), a = fetched.values();
      FR_UNROLL for (int k = 0; k < kRun; ++k) {
        cells[k].grey += weight * (a[k] - T(kMidGrey));
        cells[k].change += weight * (b[k] - a[k]);
      }
    });
    FR_UNROLL for (int k = 0; k < kRun; ++k) {
      cells[k].grad = grads[k];
      if (!in_frame || !is_within(y + k, tiling.height)) cells[k] = {outside, 0, 0};
    }
    return cells;
  }
};

// The distance is symmetric, so the gradient of y is that of x with the two exchanged.
template <typename T, int kRadius>
void run(const FrPair& pair) {
  const Stream stream(pair.context);
  using Backward = Census<T, kRadius, true>;
  if (!pair.grad.data) stream.launch(Census<T, kRadius, false>(pair, pair.x, pair.y, pair.out));
  if (pair.grad_x.data) stream.launch(Backward(pair, pair.x, pair.y, pair.grad_x));
  if (pair.grad_y.data) stream.launch(Backward(pair, pair.y, pair.x, pair.grad_y));
}

void census(const FrCensus& args) {
  with_working_type(args.pair.x, args.pair.y, [&](auto zero) {
    using T = decltype(zero);
    (args.radius == 1 ? run<T, 1> : args.radius == 2 ? run<T, 2> : run<T, 3>)(args.pair);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_census(const FrCensus* args, int size) {
  return fr::enter(args, size, fr::census);
}
