// A thread takes every channel of one pixel, so it reads the mask once.
#include "common/penalty.h"
#include "cuda/loss.cuh"

namespace fr {
namespace {

template <typename A, bool kBackward, typename T = typename A::Type>
struct Photometric {
  FrLoss loss;
  Penalty<T> penalty;
  Tiling tiling;
  int rim;

  struct Channel {
    T x, y, grad;
  };

  FR_DEVICE void operator()() const {
    if constexpr (kBackward) {
      const int64_t n = tiling.plane();
      const int top = tiling.top(), left = tiling.left();
      sweep(n, top, left, [&](int64_t c, int y, int x, const Channel& in, T mask) {
        const T grad = in.grad * mask * penalty.slope(in.x - in.y);
        A::put(loss.grad_x, n, c, y, x, grad);
        if (loss.grad_y.data) A::put(loss.grad_y, n, c, y, x, -grad);
      });
    } else {
      map_and_sum<A>(loss, tiling, [&](int64_t n, int top, int left, auto put) {
        sweep(n, top, left, [&](int64_t c, int y, int x, const Channel& in, T mask) {
          put(c, y, x, penalty.value(in.x - in.y), mask);
        });
      });
    }
  }

  template <typename Use>
  FR_DEVICE void sweep(int64_t n, int top, int left, Use use) const {
    const int y = top + thread_y(), x = left + thread_x();
    if (!tiling.has(y, x)) return;
    const bool counts = tiling.has(y - rim, x - rim) && tiling.has(y + rim, x + rim);
    const T mask = counts ? mask_at<T>(loss, n, y, x) : 0;
    sweep_channels(
        0, loss.x.size[1], 1,
        [&](int64_t c) {
          return Channel{A::get(loss.x, n, c, y, x), loss.y.data ? A::get(loss.y, n, c, y, x) : 0,
                         kBackward ? A::get(loss.grad, n, c, y, x) : 0};
        },
        [&](int64_t c, const Channel& in) { use(c, y, x, in, mask); });
  }
};

void photometric(FrPhotometric args) {
  FrLoss& loss = args.loss;
  put_wanted_gradient_first(loss);
  const Tiling tiling{loss.x.size[0], height_of(loss.x), width_of(loss.x)};
  const int rim = int(at_most<int64_t>(args.rim, tiling.width));
  with_access({loss.x, loss.y}, [&](auto access) {
    using A = decltype(access);
    const Penalty<typename A::Type> penalty(args.penalty);
    if (!loss.grad.data)
      return launch_forward(loss, Photometric<A, false>{loss, penalty, tiling, rim});
    Stream(loss.context).launch(Photometric<A, true>{loss, penalty, tiling, rim});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_photometric(const FrPhotometric* args, int size) {
  return fr::enter(args, size, fr::photometric);
}
