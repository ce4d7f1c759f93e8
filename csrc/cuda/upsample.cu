// Eight threads share a coarse pixel: each keeps the nine neighbours in registers, and takes every
// eighth of its fine pixels. The flow's gradient is gathered, so it needs no atomics and repeats.
#include "common/upsample.h"
#include "cuda/line.cuh"

namespace fr {
namespace {

constexpr int kSlots = 8, kPixels = kWarp * kWarps / kSlots;

template <typename T>
using Nine = Run<T, kNeighbours>;

template <typename T>
struct Upsampling : Bounds<T, kWarp * kWarps, 4> {
  Strided<T> flow, logits;
  int factor;
  Tiling tiling;

  explicit Upsampling(const FrUpsample& args)
      : flow(args.flow),
        logits(args.logits),
        factor(factor_of(args)),
        tiling{args.flow.size[0], height_of(args.flow), width_of(args.flow), 1, kPixels} {}

  // Component c of the vectors around a pixel, with zeros outside.
  FR_DEVICE Nine<T> neighbours(int c, int x) const {
    const int y = tiling.top();
    const auto columns = run_of<3>([&](int dx) {
      const bool inside = is_within(x + dx - 1, tiling.width);
      return flow.column(tiling.plane(), c, inside ? x + dx - 1 : x, y - 1)
          .template fetch_where<3>(
              [&](int dy) { return inside && is_within(y + dy - 1, tiling.height); });
    });
    const auto values = run_of<3>([&](int dx) { return columns[dx].values(); });
    return run_of<kNeighbours>([&](int k) { return values[k % 3][k / 3]; });
  }

  // The nine logits of a fine pixel, or their gradients.
  FR_DEVICE Line<T> nine_of(const Strided<T>& tensor, int x, int fine) const {
    Line<T> line = tensor.channels(tiling.plane(), tiling.top(), x, fine);
    line.step *= factor * factor;
    return line;
  }

  // Its u and v in the result, or in the result's gradient.
  FR_DEVICE Line<T> vector_of(const Strided<T>& tensor, int x, int fine) const {
    const int i = fine / factor, j = fine - i * factor;
    return tensor.channels(tiling.plane(), tiling.top() * factor + i, x * factor + j);
  }

  FR_DEVICE Convex<T> convex(int x, int fine) const {
    const Nine<T> values = nine_of(logits, x, fine).template fetch<kNeighbours>().values();
    return {[&](int k) { return values[k]; }, factor};
  }
};

// Neighbouring threads write neighbouring fine pixels.
template <typename T>
struct Blend : Upsampling<T> {
  Strided<T> out;

  FR_DEVICE void operator()() const {
    const int x = this->tiling.left() + thread_index() / kSlots,
              count = this->factor * this->factor;
    if (x >= this->tiling.width) return;
    const Nine<T> u = this->neighbours(0, x), v = this->neighbours(1, x);
    FR_NO_UNROLL for (int fine = thread_index() % kSlots; fine < count; fine += kSlots) {
      const Convex<T> weights = this->convex(x, fine);
      this->vector_of(out, x, fine)
          .store(Run<T, 2>{{weights.blend([&](int k) { return u[k]; }),
                            weights.blend([&](int k) { return v[k]; })}});
    }
  }
};

// Here the logits' gradient is most of what is written, so neighbouring threads follow its layout.
template <typename T>
struct Backward : Upsampling<T> {
  static constexpr int kShares = 2 * kNeighbours, kPitch = kPixels + 1;
  static constexpr size_t kShared = sizeof(T) * kShares * kSlots * kPitch;

  Strided<T> grad, grad_logits;
  FrTensor shares;
  bool channels_last;

  FR_DEVICE void operator()() const {
    const int pixel = channels_last ? thread_index() / kSlots : thread_index() % kPixels;
    const int slot = channels_last ? thread_index() % kSlots : thread_index() / kPixels;
    const int x = this->tiling.left() + pixel;
    Run<T, kShares> sums{};
    if (x < this->tiling.width) walk(x, slot, sums);
    if (!shares.data) return;
    FR_UNROLL for (int i = 0; i < kShares; ++i) partial(i, slot, pixel) = sums[i];
    __syncthreads();
    add_slots();
  }

  FR_DEVICE T& partial(int share, int slot, int pixel) const {
    return shared<T>()[(share * kSlots + slot) * kPitch + pixel];
  }

  FR_DEVICE void walk(int x, int slot, Run<T, kShares>& sums) const {
    const Nine<T> u = this->neighbours(0, x), v = this->neighbours(1, x);
    FR_NO_UNROLL for (int fine = slot; fine < this->factor * this->factor; fine += kSlots) {
      const auto fetched = this->vector_of(grad, x, fine).template fetch<2>();
      const Convex<T> weights = this->convex(x, fine);
      const Run<T, 2> g = fetched.values();
      weights.to_shares(g[0], g[1], [&](int i, T share) { sums[i] += share; });
      if (!grad_logits) continue;
      Nine<T> found;
      weights.to_logits(
          g[0], g[1], [&](int k) { return u[k]; }, [&](int k) { return v[k]; },
          [&](int k, T value) { found[k] = value; });
      this->nine_of(grad_logits, x, fine).store(found);
    }
  }

  FR_DEVICE void add_slots() const {
    const Tiling& t = this->tiling;
    const int pixel = thread_index() % kPixels, x = t.left() + pixel;
    for (int i = thread_index() / kPixels; i < kShares && x < t.width; i += kSlots) {
      T sum = 0;
      FR_UNROLL for (int slot = 0; slot < kSlots; ++slot) sum += partial(i, slot, pixel);
      data_of<T>(shares)[index_of(shares, t.plane(), i, t.top(), x)] = sum;
    }
  }
};

template <typename T>
struct Collect : Bounds<T> {
  FrTensor shares, grad_flow;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    collect_shares<T>(shares, grad_flow, tiling.plane() / 2, int(tiling.plane() % 2), y, x);
  }
};

void upsample(const FrUpsample& args) {
  const Stream stream(args.context);
  with_working_type(args.flow, args.logits, [&](auto zero) {
    using T = decltype(zero);
    const Upsampling<T> common(args);
    if (!args.grad.data) return stream.launch(Blend<T>{common, args.out});
    const bool channels_last = args.logits.stride[1] == 1;
    stream.launch(Backward<T>{common, args.grad, args.grad_logits, args.shares, channels_last},
                  Backward<T>::kShared);
    if (!args.shares.data) return;
    const Tiling planes{2 * args.flow.size[0], height_of(args.flow), width_of(args.flow)};
    stream.launch(Collect<T>{{}, args.shares, args.grad_flow, planes});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_upsample(const FrUpsample* args, int size) {
  return fr::enter(args, size, fr::upsample);
}
