// A thread gathers its results, in the adjoint too, which so needs no atomics and always repeats.
// It takes two channels, such as a flow's, which share the weights.
#include "common/resize.h"
#include "cuda/line.cuh"

namespace fr {
namespace {

template <typename T>
struct Resizer : Bounds<T> {
  static constexpr int kRun = sizeof(T) == 4 ? 4 : 1;

  Strided<T> source, out;
  ResizeAxis<T> rows, columns;
  int64_t channels, pairs;
  T gains[2];
  Tiling tiling;

  Resizer(const FrResize& args, int rows_of_thread)
      : source(args.source),
        out(args.out),
        rows(args, 2),
        columns(args, 3),
        channels(args.out.size[1]),
        pairs(ceil_div<int64_t>(channels, 2)),
        gains{resize_gain<T>(args, 0), resize_gain<T>(args, 1)},
        tiling{args.out.size[0] * pairs, height_of(args.out), width_of(args.out),
               kWarps * rows_of_thread} {}

  struct Pair {
    int64_t n, c;
    int count;
  };

  FR_DEVICE Pair pair() const {
    const int64_t plane = tiling.plane(), n = pairs == 1 ? plane : plane / pairs;
    const int64_t c = 2 * (plane - n * pairs);
    return {n, c, c + 1 < channels ? 2 : 1};
  }

  FR_DEVICE T gain(const Pair& at, int i) const { return at.c ? 1 : i ? gains[1] : gains[0]; }

  // A value of weight 0 must not spread its NaN.
  static FR_DEVICE T add(T sum, T weight, T value) {
    return weight == 0 ? sum : sum + weight * value;
  }
};

// A thread takes a run of one column.
template <typename T, typename Base = Resizer<T>>
struct Forward : Base {
  using Base::kRun, Base::source, Base::tiling;

  explicit Forward(const FrResize& args) : Base(args, kRun) {}

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y() * kRun, x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const auto at = this->pair();
    const auto across = this->columns.blend(x);
    const auto down =
        run_of<kRun>([&](int k) { return this->rows.blend(at_most(y + k, tiling.height - 1)); });
    const auto taps =
        run_of<2 * kRun>([&](int i) { return i % 2 ? down[i / 2].high : down[i / 2].low; });
    const auto blend = [](T a, T b, T fraction) {
      return Base::add((1 - fraction) * a, fraction, b);
    };
    FR_NO_UNROLL for (int i = 0; i < at.count; ++i) {
      const auto fetched = source.column(at.n, at.c + i, across.low).fetch(taps);
      const auto right = source.column(at.n, at.c + i, across.high).fetch(taps).values();
      const auto left = fetched.values();
      const auto along = [&](int tap) { return blend(left[tap], right[tap], across.fraction); };
      const auto values = run_of<kRun>([&](int k) {
        return this->gain(at, i) * blend(along(2 * k), along(2 * k + 1), down[k].fraction);
      });
      this->out.column(at.n, at.c + i, x, y).store(values, tiling.height - y);
    }
  }
};

// A thread takes one pixel, and reads what was resized from it a run of each column at a time.
template <typename T, typename Base = Resizer<T>>
struct Adjoint : Base {
  using Base::kRun, Base::rows, Base::columns, Base::tiling;

  explicit Adjoint(const FrResize& args) : Base(args, 1) {}

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const auto at = this->pair();
    const int left = columns.first(x), right = columns.end(x), bottom = rows.end(y);
    const int64_t to_second = (at.count - 1) * this->source.step[1];
    Run<T, 2> sums{};
    FR_NO_UNROLL for (int top = rows.first(y); top < bottom; top += kRun) {
      const auto taps = run_of<kRun>([&](int k) { return at_most(top + k, bottom - 1); });
      Run<T, kRun> along[2] = {};
      Line<T> first = this->source.column(at.n, at.c, left);
      FR_NO_UNROLL for (int j = left; j < right; ++j, first.start += this->source.step[3]) {
        const Line<T> second{first.start + to_second, first.step, first.dtype};
        const auto fetched = first.fetch(taps);
        const auto b = second.fetch(taps).values(), a = fetched.values();
        const T share = columns.share(x, j);
        FR_UNROLL for (int k = 0; k < kRun; ++k) {
          along[0][k] = Base::add(along[0][k], share, a[k]);
          along[1][k] = Base::add(along[1][k], share, b[k]);
        }
      }
      FR_UNROLL for (int k = 0; k < kRun; ++k) {
        const T share = top + k < bottom ? rows.share(y, top + k) : 0;
        FR_UNROLL for (int i = 0; i < 2; ++i) sums[i] = Base::add(sums[i], share, along[i][k]);
      }
    }
    FR_UNROLL for (int i = 0; i < 2; ++i) sums[i] *= this->gain(at, i);
    this->out.channels(at.n, y, x, at.c).store(sums, at.count);
  }
};

void resize(const FrResize& args) {
  with_working_type(args.source, args.out, [&](auto zero) {
    using T = decltype(zero);
    const Stream stream(args.context);
    args.adjoint ? stream.launch(Adjoint<T>(args)) : stream.launch(Forward<T>(args));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_resize(const FrResize* args, int size) {
  return fr::enter(args, size, fr::resize);
}
