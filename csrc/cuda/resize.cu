// A thread gathers its results, in the adjoint too, which so needs no atomics and always repeats.
// It takes a run of one column in two channels, such as a flow's, which share the weights.
#include "common/resize.h"
#include "cuda/access.cuh"
#include "cuda/line.cuh"

namespace fr {
namespace {

template <typename A, typename T = typename A::Type>
struct Resizer : Bounds<T, kWarp * kWarps, A::kGeneral ? 1 : 0> {
  using Pair = Run<T, 2>;

  TensorArg<A> source;
  ResizeAxis<T> rows, columns;
  int64_t channels, pairs;
  T gains[2];
  Tiling tiling;

  Resizer(const FrResize& args, int rows_of_thread)
      : source(args.source),
        rows(args, 2),
        columns(args, 3),
        channels(args.out.size[1]),
        pairs(ceil_div<int64_t>(channels, 2)),
        gains{resize_gain<T>(args, 0), resize_gain<T>(args, 1)},
        tiling{args.out.size[0] * pairs, height_of(args.out), width_of(args.out),
               kWarps * rows_of_thread} {}

  // Without a second channel, the first stands in for it.
  struct Planes {
    int64_t n, c;
    int count;
    Element<A> first, second;
    Pair gains;

    FR_DEVICE Pair get(typename A::Index offset) const {
      return {{(first + offset).get(), (second + offset).get()}};
    }
  };

  FR_DEVICE Planes planes() const {
    const int64_t plane = tiling.plane(), n = pairs == 1 ? plane : plane / pairs;
    const int64_t c = 2 * (plane - n * pairs);
    const int count = c + 1 < channels ? 2 : 1;
    const Element<A> first = source.sample(n) + typename A::Index(c) * source.channel;
    return {n,
            c,
            count,
            first,
            first + (count - 1) * source.channel,
            {{c ? 1 : gains[0], c            ? 1
                                : count == 2 ? gains[1]
                                             : gains[0]}}};
  }

  // A value of weight 0 must not spread its NaN.
  static FR_DEVICE Pair add(const Pair& sum, T weight, const Pair& value) {
    return run_of<2>([&](int i) { return weight == 0 ? sum[i] : sum[i] + weight * value[i]; });
  }
};

// The rows of an enlargement share their two rows of the source, so those are blended along first.
template <typename A, typename T = typename A::Type, typename Base = Resizer<A>>
struct Forward : Base {
  using Base::source, Base::tiling;
  using Pair = typename Base::Pair;
  static constexpr int kRun = 8;

  TensorArg<A> out;

  explicit Forward(const FrResize& args) : Base(args, kRun), out(args.out) {}

  FR_DEVICE void operator()() const {
    const int top = tiling.top() + thread_y() * kRun, x = tiling.left() + thread_x();
    if (!tiling.has(top, x)) return;
    const auto at = this->planes();
    const auto across = this->columns.blend(x);
    const auto along = [&](int y) {
      return blend(at.get(source.offset(0, y, across.low)),
                   at.get(source.offset(0, y, across.high)), across.fraction);
    };
    Element<A> to = out.sample(at.n) + out.offset(typename A::Index(at.c), top, x);
    Pair above{}, below{};
    int held = -1;
    FR_NO_UNROLL for (int y = top; y < at_most(top + kRun, tiling.height); ++y, to = to + out.row) {
      const auto down = this->rows.blend(y);
      if (down.low != held) above = along(held = down.low), below = along(down.high);
      const Pair values = blend(above, below, down.fraction);
      to.put(at.gains[0] * values[0]);
      (to + (at.count - 1) * out.channel).put(at.gains[1] * values[1]);
    }
  }

  static FR_DEVICE Pair blend(const Pair& a, const Pair& b, T fraction) {
    return Base::add({{(1 - fraction) * a[0], (1 - fraction) * a[1]}}, fraction, b);
  }
};

// Several rows are summed along at once, since they share the weights and their loads overlap.
template <typename A, typename T = typename A::Type, typename Base = Resizer<A>>
struct Adjoint : Base {
  using Base::source, Base::rows, Base::columns, Base::tiling;
  using Pair = typename Base::Pair;
  static constexpr int kRun = 2, kAtOnce = A::kGeneral ? 1 : 4;

  Strided<T> out;  // after a first pass in float32, its dtype is its own

  explicit Adjoint(const FrResize& args) : Base(args, kRun), out(args.out) {}

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y() * kRun, x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const auto at = this->planes();
    const int left = columns.first(x), right = columns.end(x), bottom = rows.end(y + kRun - 1);
    Pair sums[kRun] = {};
    FR_NO_UNROLL for (int top = rows.first(y); top < bottom; top += kAtOnce) {
      const auto starts =
          run_of<kAtOnce>([&](int k) { return source.offset(0, at_most(top + k, bottom - 1), 0); });
      Pair along[kAtOnce] = {};
      FR_NO_UNROLL for (int j = left; j < right; ++j) {
        const auto values =
            run_of<kAtOnce>([&](int k) { return at.get(starts[k] + j * source.column); });
        const T share = columns.share(x, j);
        FR_UNROLL for (int k = 0; k < kAtOnce; ++k) along[k] =
            Base::add(along[k], share, values[k]);
      }
      FR_UNROLL for (int k = 0; k < kAtOnce; ++k) {
        if (top + k >= bottom) break;
        FR_UNROLL for (int i = 0; i < kRun; ++i) sums[i] =
            Base::add(sums[i], rows.share(y + i, top + k), along[k]);
      }
    }
    FR_UNROLL for (int i = 0; i < 2; ++i) {
      const auto values = run_of<kRun>([&](int k) { return at.gains[i] * sums[k][i]; });
      if (i < at.count) out.column(at.n, at.c + i, x, y).store(values, tiling.height - y);
    }
  }
};

void resize(const FrResize& args) {
  const Stream stream(args.context);
  with_access({args.source, args.adjoint ? FrTensor{} : args.out}, {}, [&](auto access) {
    using A = decltype(access);
    args.adjoint ? stream.launch(Adjoint<A>(args)) : stream.launch(Forward<A>(args));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_resize(const FrResize* args, int size) {
  return fr::enter(args, size, fr::resize);
}
