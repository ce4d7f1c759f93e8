// A thread takes every channel of a run of one column, so it reads the mask once.
#include "common/penalty.h"
#include "cuda/loss.cuh"

namespace fr {
namespace {

template <typename T, bool kBackward>
struct Photometric : Bounds<T> {
  static constexpr int kRun = sizeof(T) == 4 ? 8 : 2;
  using Values = Run<T, kRun>;

  Loss<T> loss;
  Penalty<T> penalty;
  Tiling tiling;
  int rim;

  explicit Photometric(const FrPhotometric& args)
      : loss(args.loss),
        penalty(args.penalty),
        tiling{args.loss.x.size[0], height_of(args.loss.x), width_of(args.loss.x), kWarps * kRun},
        rim(int(at_most<int64_t>(args.rim, tiling.width))) {}

  FR_DEVICE void operator()() const { visit_tiles<kBackward>(loss, *this); }

  FR_DEVICE void visit(int64_t n, int top, int left, Sums<T>& sums) const {
    const int y = top + thread_y() * kRun, x = left + thread_x(), count = tiling.height - y;
    if (count <= 0 || x >= tiling.width) return;
    const auto rows = clamped_run<kRun>(y, tiling.height);
    Values masks = loss.masks(n, x, rows);
    if (rim) {
      const int inner =
          x >= rim && x < tiling.width - rim ? at_least(tiling.height - 2 * rim, 0) : 0;
      FR_UNROLL for (int k = 0; k < kRun; ++k) masks[k] =
          is_within(y + k - rim, inner) ? masks[k] : 0;
    }
    Line<T> first = loss.x.column(n, 0, x), second = loss.y.column(n, 0, x);
    Line<T> to = loss.grad_x.column(n, 0, x, y);
    Values weights = masks;
    const T factor = kBackward && loss.summed ? loss.factor(n) : 1;
    FR_NO_UNROLL for (int64_t c = 0; c < loss.channels; ++c) {
      // A map's gradient may be the same for every channel.
      if (kBackward && !loss.summed && (c == 0 || loss.grad.step[1] != 0)) {
        const Values grads = loss.grad.column(n, c, x).fetch(rows).values();
        FR_UNROLL for (int k = 0; k < kRun; ++k) weights[k] = weighted(masks[k], grads[k]);
      }
      Sloped<T> found[kRun];
      penalty.evaluate(differences(first, second, rows).at, found);
      if constexpr (kBackward) {
        const Values grads =
            run_of<kRun>([&](int k) { return factor * weighted(weights[k], found[k].slope); });
        const Values negated = run_of<kRun>([&](int k) { return -grads[k]; });
        to.store(grads, count);
        if (loss.grad_y) loss.grad_y.column(n, c, x, y).store(negated, count);
      } else {
        const Values values = run_of<kRun>([&](int k) { return found[k].value; });
        sums.put(loss, n, c, y, x, count, values, masks);
      }
      first.start += loss.x.step[1], second.start += loss.y.step[1],
          to.start += loss.grad_x.step[1];
    }
  }

  FR_DEVICE Values differences(const Line<T>& first, const Line<T>& second,
                               const Run<int, kRun>& rows) const {
    const auto fetched = first.fetch(rows);
    if (!loss.y) return fetched.values();
    const Values b = second.fetch(rows).values(), a = fetched.values();
    return run_of<kRun>([&](int k) { return a[k] - b[k]; });
  }
};

void photometric(FrPhotometric args) {
  FrLoss& loss = args.loss;
  put_wanted_gradient_first(loss);
  with_working_type(loss.x, loss.y, [&](auto zero) {
    using T = decltype(zero);
    loss.grad.data ? Stream(loss.context).launch(Photometric<T, true>(args))
                   : launch_forward(loss, Photometric<T, false>(args));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_photometric(const FrPhotometric* args, int size) {
  return fr::enter(args, size, fr::photometric);
}
