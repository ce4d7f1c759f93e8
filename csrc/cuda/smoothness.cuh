// A thread takes the stencils that start in a run of one column, and weighs them once for all
// channels. The pixels to its right come by shuffle, so a warp's outer lanes only serve the others.
#pragma once

#include "common/smoothness.h"
#include "cuda/loss.cuh"

namespace fr {

// With kDiagonals, each 3x3 box also has the two second differences from corner to corner.
template <typename T, int kOrder, bool kBackward, bool kDiagonals = false>
struct Smoother : Bounds<T> {
  static constexpr int kRun = sizeof(T) == 8 ? 2 : kDiagonals ? 4 : 8;
  // A gradient also comes from the stencils that reach its pixel from above and from the left.
  static constexpr int kHalo = kBackward ? kOrder : 0;
  static constexpr int kDown = kHalo + kRun, kRows = kDown + kOrder;
  static constexpr int kColumns = kWarp - kHalo - kOrder;
  // The run's horizontal stencils, and then its vertical, its falling and its rising ones.
  static constexpr int kStraight = kRun + kDown, kStencils = kStraight + 2 * kDown * kDiagonals;
  using Stencils = Run<T, kStencils>;
  using Column = Run<T, kRows>;

  Loss<T> loss;
  Smoothness<T> maths;
  Tiling tiling;
  int64_t image_channels;

  explicit Smoother(const FrSmoothness& args)
      : loss(args.loss),
        maths(args),
        tiling{args.loss.x.size[0], height_of(args.loss.x), width_of(args.loss.x), kWarps * kRun,
               kColumns},
        image_channels(args.loss.y.data ? args.loss.y.size[1] : 0) {}

  FR_DEVICE void operator()() const { visit_tiles<kBackward>(loss, *this); }

  FR_DEVICE void visit(int64_t n, int top, int left, Sums<T>& sums) const {
    const int y = top + thread_y() * kRun, x = left - kHalo + thread_x();
    if (y >= tiling.height) return;
    const int column = clamp(x, 0, tiling.width - 1);
    const bool owned = is_within(x - left, tiling.tile_width) && x < tiling.width;
    const int count = tiling.height - y;
    const auto rows = clamped_run<kRows>(y - kHalo, tiling.height);
    const Stencils weights = find_weights(n, column, rows);
    FR_NO_UNROLL for (int64_t c = 0; c < loss.channels; ++c) {
      const auto flow = loss.x.column(n, c, column).fetch(rows);
      Sloped<T> found[kStencils];
      if constexpr (kBackward) {
        const auto starts = run_of<kDown>([&](int k) { return rows[k]; });
        const auto fetched = loss.grad.column(n, c, column).fetch(starts);
        maths.penalty.evaluate(differences(flow.values()).at, found);
        const Run<T, kDown> grads = fetched.values();
        const Stencils slopes =
            fitting(y, x, [&](int i) { return weights[i] * found[i].slope * grads[row_of(i)]; });
        const auto values = gradients(slopes);
        if (owned) loss.grad_x.column(n, c, column, y).store(values, count);
      } else {
        maths.penalty.evaluate(differences(flow.values()).at, found);
        const Stencils terms = fitting(y, x, [&](int i) { return weights[i] * found[i].value; });
        const auto values = run_of<kRun>([&](int k) {
          T sum = terms[k] + terms[kRun + k];
          if constexpr (kDiagonals) sum += terms[kStraight + k] + terms[kStraight + kDown + k];
          return sum;
        });
        if (owned)
          sums.put(loss, n, c, y, column, count, values, run_of<kRun>([](int) { return T(1); }));
      }
    }
  }

  // The row of the column in which stencil i starts.
  static FR_DEVICE int row_of(int i) { return i < kRun ? kHalo + i : (i - kRun) % kDown; }

  // The pixel so far along stencil i.
  static FR_DEVICE T along(const Column& pixels, int i, int distance) {
    const T pixel = pixels[row_of(i) + (i < kRun ? 0 : distance)];
    const int right = i < kRun ? distance
                      : i < kStraight
                          ? 0
                          : Smoothness<T>::diagonal_column(i >= kStraight + kDown, distance);
    return right ? from_right(pixel, right) : pixel;
  }

  FR_DEVICE Stencils differences(const Column& flow) const {
    return run_of<kStencils>([&](int i) {
      return maths.difference([&](int distance) { return along(flow, i, distance); }, kOrder);
    });
  }

  FR_DEVICE Run<T, kRun> gradients(const Stencils& slopes) const {
    return run_of<kRun>([&](int k) {
      const auto before = [&](int i) { return i ? from_left(slopes[k], i) : slopes[k]; };
      const auto above = [&](int i) { return slopes[kRun + kHalo + k - i]; };
      T sum = maths.difference(before, kOrder) + maths.difference(above, kOrder);
      FR_UNROLL for (int rises = 0; rises < 2 * kDiagonals; ++rises) {
        sum += maths.difference(
            [&](int i) {
              const T slope = slopes[kStraight + rises * kDown + kHalo + k - i];
              const int left = maths.diagonal_column(rises, i);
              return left ? from_left(slope, left) : slope;
            },
            kOrder);
      }
      return sum;
    });
  }

  FR_DEVICE Stencils find_weights(int64_t n, int column, const Run<int, kRows>& rows) const {
    Stencils strengths{};
    FR_NO_UNROLL for (int64_t c = 0; !kDiagonals && c < image_channels; ++c) {
      const Column image = loss.y.column(n, c, column).fetch(rows).values();
      const auto steps_from = [&](int start) {
        return run_of<kStencils>(
            [&](int i) { return along(image, i, kOrder) - along(image, i, start); });
      };
      const Stencils steps = kOrder == 2 && maths.edge_start ? steps_from(1) : steps_from(0);
      maths.add_strengths(steps.at, strengths.at);
    }
    return run_of<kStencils>(
        [&](int i) { return kDiagonals ? maths.scale[0] : maths.weight(strengths[i], i >= kRun); });
  }

  // term(i) for each stencil that lies in the frame, and 0 for the others.
  template <typename Term>
  FR_DEVICE Stencils fitting(int y, int x, Term term) const {
    Stencils terms = run_of<kStencils>(term);
    const bool fits_across = x >= 0 && x + kOrder < tiling.width;
    if (fits_across && y >= kHalo && y + kRun + kOrder <= tiling.height) return terms;
    const int starts = at_least(tiling.height - kOrder, 0);
    FR_UNROLL for (int i = 0; i < kStencils; ++i) {
      const bool fits_down = is_within(y - kHalo + row_of(i), starts);
      if (i < kRun ? !fits_across : !fits_down || (i >= kStraight && !fits_across)) terms[i] = 0;
    }
    return terms;
  }
};

}  // namespace fr
