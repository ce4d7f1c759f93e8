// SSIM and NCC. A block walks down a strip, a batch of rows at a time. The backward pass finds the
// moments again over a wider halo, which costs less than writing and reading them would.
//
// In float32, a block that has met pixels far outside the range goes over its tile once more, with
// their offsets taken away.
#pragma once

#include "cuda/loss.cuh"
#include "cuda/window_batch.cuh"
#include "cuda/window_offset.cuh"

namespace fr {
namespace {

template <template <typename> class Measure, typename T, int kReach>
struct Strip : Bounds<T> {
  using Batch = WindowBatch<Measure, T, kReach>;
  using Values = typename Batch::Values;
  using Tall = typename Batch::Tall;
  static constexpr int kRun = Batch::kRun, kTall = Batch::kTall, kColumns = Batch::kColumns;
  static constexpr int kMostRows = Tiling::kMostWalked + 2 * kReach;

  Loss<T> loss;
  Measure<T> maths;
  int height, width;  // of the images

  explicit Strip(const typename Measure<T>::Args& args)
      : loss(args.loss),
        maths(args),
        height(height_of(args.loss.x)),
        width(width_of(args.loss.x)) {}

  // The pixel to read for i of the padded image. For a zero, any that exists.
  FR_DEVICE int nearest(int i, int size) const {
    return maths.reflect ? mirror(i, size) : clamp(i, 0, size - 1);
  }

  // Reflection takes a division, so the block looks its rows up.
  FR_DEVICE void list_rows(int* rows, int first, int count) const {
    FR_NO_UNROLL for (int i = thread_index(); i < count; i += kColumns) {
      rows[i] = nearest(first + i, height);
    }
  }

  template <int N, typename Entry>
  static FR_DEVICE Run<Entry, N> look_up(const Entry* list) {
    const auto* aligned = static_cast<const Entry*>(__builtin_assume_aligned(list, 16));
    return run_of<N>([&](int k) { return aligned[k]; });
  }

  // The two signals from (y, x) of the padded image down. `rows` and `column` say what to read.
  FR_DEVICE void read(int64_t n, int64_t c, int y, int x, const int* rows, int column,
                      Offsets<T> offsets, Tall& s, Tall& d) const {
    const auto indices = look_up<kTall>(rows);
    const auto fetched = loss.x.column(n, c, column).fetch(indices);
    Tall b = loss.y.column(n, c, column).fetch(indices).values(), a = fetched.values();
    if (offsets) {
      FR_UNROLL for (int k = 0; k < kTall; ++k) a[k] -= offsets.x, b[k] -= offsets.y;
    }
    FR_UNROLL for (int k = 0; k < kTall; ++k) {
      const auto signals = maths.signals(a[k], b[k]);
      s[k] = signals.at[0], d[k] = signals.at[1];
    }
    if (maths.reflect || (x == column && y >= 0 && y + kTall <= height)) return;
    const int inside = x == column ? height : 0;
    const auto zero = maths.padding_signals(offsets);
    FR_UNROLL for (int k = 0; k < kTall; ++k) {
      if (!is_within(y + k, inside)) s[k] = zero.at[0], d[k] = zero.at[1];
    }
  }

  // Two pixels stand for the column: the first and the last that its windows are centred on.
  FR_DEVICE bool looks_far(const Tall& s, const Tall& d) const {
    const auto is_near = [&](int k) { return maths.remoteness(s[k], d[k]) <= maths.far; };
    return sizeof(T) == 4 && !(is_near(kReach) && is_near(kReach + kRun - 1));
  }
};

template <template <typename> class Measure, typename T, int kReach,
          typename Base = Strip<Measure, T, kReach>>
struct Forward : Base {
  using Base::kRun, Base::loss, Base::maths;
  using Batch = typename Base::Batch;
  // Taller tiles would save next to nothing, since no batch needs another's results.
  static constexpr int kHeight = 16;
  // A fifth moment takes more registers, and so leaves room for one block less.
  static constexpr int kFewestBlocks = sizeof(T) == 8 ? 1
                                                      : (kReach == 7   ? 4
                                                         : kReach == 1 ? 6
                                                                       : 5) -
                                                            (Batch::kMoments - 4);

  struct Shared {
    typename Batch::Plane planes[Batch::kMoments];
    int rows[kHeight + 2 * kReach];
    int doubted;  // whether a thread has met a pixel far outside the range
  };

  Tiling tiling;

  explicit Forward(const typename Measure<T>::Args& args)
      : Base(args),
        tiling{args.loss.x.size[0], this->height - 2 * maths.inset, this->width - 2 * maths.inset,
               kHeight, Base::kColumns - 2 * kReach} {}

  FR_DEVICE void operator()() const {
    map_and_sum(loss, tiling,
                [&](int64_t n, int top, int left, Sums<T>& sums) { visit(n, top, left, sums); });
  }

  FR_DEVICE void visit(int64_t n, int top, int left, Sums<T>& sums) const {
    Shared& memory = *shared<Shared>();
    this->list_rows(memory.rows, top + maths.inset - kReach, kHeight + 2 * kReach);
    __syncthreads();  // the last tile's doubt has been read
    if (thread_index() == 0) memory.doubted = false;
    __syncthreads();
    const Sums<T> before = sums;
    walk<false>(n, top, left, sums);
    if constexpr (sizeof(T) == 4) {
      bool again = false;
      FR_NO_UNROLL for (int64_t c = 0; memory.doubted && !again && c < loss.channels; ++c) {
        again = bool(offsets_of(n, c, top, left));
      }
      if (again) sums = before, walk<true>(n, top, left, sums);
    }
  }

  FR_DEVICE Offsets<T> offsets_of(int64_t n, int64_t c, int top, int left) const {
    const Region tile{top, left, at_most(top + kHeight, tiling.height),
                      at_most(left + tiling.tile_width, tiling.width)};
    return find_offsets(loss, maths, n, c, tile);
  }

  template <bool kOffset>
  FR_DEVICE void walk(int64_t n, int top, int left, Sums<T>& sums) const {
    Shared& memory = *shared<Shared>();
    const Batch batch(maths, memory.planes);
    const int x = left - kReach + thread_index(), first = top + maths.inset - kReach;
    const int column = this->nearest(x + maths.inset, this->width);
    const bool owned = is_within(x - left, tiling.tile_width) && x < tiling.width;
    FR_NO_UNROLL for (int done = 0; done < kHeight && top + done < tiling.height; done += kRun) {
      const int y = top + done;
      const auto masks = loss.masks(n, owned ? x : 0, clamped_run<kRun>(y, tiling.height));
      FR_NO_UNROLL for (int64_t c = 0; c < loss.channels; ++c) {
        const Offsets<T> offsets = kOffset ? offsets_of(n, c, top, left) : Offsets<T>{};
        typename Base::Tall s, d;
        this->read(n, c, first + done, x + maths.inset, memory.rows + done, column, offsets, s, d);
        if (!kOffset && this->looks_far(s, d)) memory.doubted = true;
        const auto moments = batch.moments(s, d);
        __syncwarp();
        batch.put_row(0, run_of<kRun>([&](int k) { return maths.value(moments[k], offsets); }));
        __syncthreads();
        if (owned) sums.put(loss, n, c, y, x, tiling.height - y, batch.column(0), masks);
      }
    }
  }
};

// The gradient of x. A mirrored pixel has the moments of its original, so the halo needs no care.
template <template <typename> class Measure, typename T, int kReach,
          typename Base = Strip<Measure, T, kReach>>
struct Backward : Base {
  using Base::height, Base::width, Base::kRun, Base::loss, Base::maths;
  using Batch = typename Base::Batch;
  using Values = typename Base::Values;
  using Tall = typename Base::Tall;
  static constexpr int kMaps = 3, kUpstream = Batch::kMoments;

  // For the rows of moments: the row of the map to read, and the weight that it gets.
  struct Shared {
    typename Batch::Plane planes[kUpstream + 1];
    T factors[Tiling::kMostWalked];
    int map_rows[Tiling::kMostWalked], rows[Base::kMostRows];
    int doubted;  // as in the forward pass
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  Tiling tiling;

  explicit Backward(const typename Measure<T>::Args& args)
      : Base(args),
        tiling{args.loss.x.size[0] * loss.channels, height, width, 1, Base::kColumns - 4 * kReach} {
    tiling.tile_height = tiling.strip_height(args.loss.context, Base::kColumns, kRun, 2 * kReach);
  }

  // What E, of common/window.h, makes of pixel i of the padded image; or 0 outside the map.
  FR_DEVICE T factor(int i, int size) const {
    if (maths.reflect) return maths.is_edge(mirror(i, size), size) ? 2 : 1;
    return is_within(i - maths.inset, size - 2 * maths.inset) ? 1 : 0;
  }

  FR_DEVICE int in_map(int i, int size) const {
    return clamp(this->nearest(i, size) - maths.inset, 0, size - 2 * maths.inset - 1);
  }

  FR_DEVICE void operator()() const {
    Shared& memory = *shared<Shared>();
    const int64_t n = tiling.plane() / loss.channels, c = tiling.plane() - n * loss.channels;
    const int top = tiling.top(), left = tiling.left();
    static_assert(Tiling::kMostWalked == Base::kColumns);
    memory.factors[thread_index()] = factor(top - kReach + thread_index(), height);
    memory.map_rows[thread_index()] = in_map(top - kReach + thread_index(), height);
    this->list_rows(memory.rows, top - 2 * kReach, Base::kMostRows);
    if (thread_index() == 0) memory.doubted = false;
    __syncthreads();
    walk<false>(n, c, {});
    if constexpr (sizeof(T) == 4) {
      if (!memory.doubted) return;
      const auto bound = [&](int i, int size) {
        return clamp(i - maths.inset, 0, size - 2 * maths.inset);
      };
      const Region windows{bound(top - kReach, height), bound(left - kReach, width),
                           bound(top + tiling.tile_height + kReach, height),
                           bound(left + tiling.tile_width + kReach, width)};
      if (const auto offsets = find_offsets(loss, maths, n, c, windows)) walk<true>(n, c, offsets);
    }
  }

  template <bool kOffset>
  FR_DEVICE void walk(int64_t n, int64_t c, Offsets<T> offsets) const {
    Shared& memory = *shared<Shared>();
    const Batch batch(maths, memory.planes);
    const int top = tiling.top(), left = tiling.left(), x = left - 2 * kReach + thread_index();
    const int column = this->nearest(x, width), map_column = in_map(x, width);
    const int rows = at_most(tiling.tile_height, height - top);
    const int owned = is_within(x - left, tiling.tile_width) && x < width ? rows : 0;
    const T across = factor(x, width), scale = loss.summed ? loss.factor(n) : 1;

    Tall recent[kMaps] = {};  // the coefficients, blurred along their rows
    FR_NO_UNROLL for (int walked = 0; walked < rows + 2 * kReach; walked += kRun) {
      const int y = top - 2 * kReach + walked;  // of the first gradient, and the first pixel read
      const bool plain = across == 1 && y > maths.inset && y + Base::kTall < height - maths.inset;
      const auto map_rows = this->template look_up<kRun>(memory.map_rows + walked);
      Fetched<T, kRun, false> grads{};
      if (!loss.summed) grads = loss.grad.column(n, c, map_column).fetch(map_rows);
      Tall s, d;
      this->read(n, c, y, x, memory.rows + walked, column, offsets, s, d);
      if (!kOffset && this->looks_far(s, d)) memory.doubted = true;
      Values upstream = loss.masks(n, map_column, map_rows);
      if (!loss.summed) {
        const Values of_map = grads.values();
        FR_UNROLL for (int k = 0; k < kRun; ++k) upstream[k] = weighted(upstream[k], of_map[k]);
      }
      if (!plain) {
        FR_UNROLL for (int k = 0; k < kRun; ++k) {
          const T both = across * memory.factors[walked + k];
          upstream[k] = both == 0 ? 0 : both * upstream[k];
        }
      }
      batch.put_column(kUpstream, upstream);
      blur_coefficients(batch, batch.moments(s, d), offsets);

      const auto blurred = run_of<kMaps>([&](int m) {
        const Values latest = batch.column(m);
        recent[m] = run_of<Base::kTall>(
            [&](int k) { return k < 2 * kReach ? recent[m][k + kRun] : latest[k - 2 * kReach]; });
        return batch.blur(recent[m]);
      });
      Values found = run_of<kRun>([&](int k) {
        // A NaN that counts is in the coefficients already.
        const typename Batch::Moments maps{{blurred[0][k], blurred[1][k], blurred[2][k]}};
        return scale *
               (maths.are_finite(s[k], d[k]) ? maths.gradient_x(maps, s[k], d[k]) : maps.at[0]);
      });
      if (!plain) {
        FR_UNROLL for (int k = 0; k < kRun; ++k) {
          found[k] *= T(across == 2 ? 0.5 : 1) * T(maths.is_edge(y + k, height) ? 0.5 : 1);
        }
      }
      loss.grad_x.column(n, c, column, y).store_where(found, [&](int k) {
        return is_within(y + k - top, owned);
      });
    }
  }

  // Along the rows. Leaves them in the first planes, and ends with a barrier.
  FR_DEVICE void blur_coefficients(const Batch& batch,
                                   const Run<typename Batch::Moments, kRun>& moments,
                                   Offsets<T> offsets) const {
    const Values upstream = batch.row(kUpstream);
    const auto maps = run_of<kRun>([&](int k) {
      const typename Batch::Moments found = maths.coefficients(moments[k], upstream[k], offsets);
      return upstream[k] == 0 ? typename Batch::Moments{} : found;
    });
    __syncwarp();
    FR_UNROLL for (int m = 0; m < kMaps; ++m) {
      batch.put_row(m, run_of<kRun>([&](int k) { return maps[k].at[m]; }));
    }
    __syncwarp();
    const auto blurred = run_of<kMaps>([&](int m) { return batch.blurred_row(m); });
    __syncwarp();
    FR_UNROLL for (int m = 0; m < kMaps; ++m) batch.put_row(m, blurred[m]);
    __syncthreads();
  }
};

// Both measures are symmetric, so the gradient of y is that of x with the two exchanged.
template <template <typename> class Measure, typename T, int kReach>
void run(typename Measure<T>::Args args) {
  FrLoss& loss = args.loss;
  if (!loss.grad.data) {
    using Kernel = Forward<Measure, T, kReach>;
    return launch_forward(loss, Kernel(args), sizeof(typename Kernel::Shared));
  }
  using Kernel = Backward<Measure, T, kReach>;
  const Stream stream(loss.context);
  for (put_wanted_gradient_first(loss); loss.grad_x.data; put_wanted_gradient_first(loss)) {
    stream.launch(Kernel(args), sizeof(typename Kernel::Shared));
    loss.grad_x = {};
  }
}

template <template <typename> class Measure>
void compare_windows(const typename Measure<float>::Args& args) {
  static_assert(FR_MAX_WINDOW == 15);
  if (args.loss.x.dtype == FR_FLOAT64 || args.loss.y.dtype == FR_FLOAT64)
    return run<Measure, double, 7>(args);
  if (args.window <= 3) return run<Measure, float, 1>(args);
  if (args.window <= 7) return run<Measure, float, 3>(args);
  args.window <= 11 ? run<Measure, float, 5>(args) : run<Measure, float, 7>(args);
}

}  // namespace
}  // namespace fr
