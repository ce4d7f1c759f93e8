// SSIM a tile at a time, blurred along and then down in shared memory. The backward pass finds
// the moments again over a wider halo, which costs less than writing and reading them would.
#include "common/ssim.h"
#include "cuda/loss.cuh"

namespace fr {
namespace {

// Outputs that a thread blurs from one sliding read. Shared memory's bandwidth binds without it.
constexpr int kRun = 4;

// Maps that one instruction loads.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? 8 : 16) Cell {
  T at[kCount];
};

// A tile, and the two buffers between which its blurs alternate. Odd pitches avoid bank conflicts.
template <typename T, int kRadius, bool kBackward>
struct Layout {
  static constexpr int kReach = kRadius == kAnyRadius ? FR_MAX_WINDOW / 2 : kRadius;
  // The moments cover the tile and this much around it.
  static constexpr int kHalo = kBackward ? kReach : 0;
  static constexpr int kWidth = sizeof(T) == 8 && kBackward ? 8 : 32;
  static constexpr int kHeight = sizeof(T) == 8 ? (kBackward ? 4 : 8)
                                 : kHalo > 5    ? 8
                                 : kHalo > 1    ? 16
                                                : 32;
  static constexpr int kPitch = (kWidth + 2 * kHalo) | 1, kPixelPitch = kPitch + 2 * kReach;
  static constexpr int kRows = kHeight + 2 * kHalo, kPixelRows = kRows + 2 * kReach;

  Cell<T, 4> along[kPixelRows][kPitch];
  union {
    Cell<T, 2> pixels[kPixelRows][kPixelPitch];
    Cell<T, 4> coefficients[kBackward ? kRows : 1][kPitch];
  };
};

template <typename A, int kRadius, bool kBackward, typename T = typename A::Type>
struct Tiles {
  using Tile = Layout<T, kRadius, kBackward>;
  static_assert(sizeof(Tile) <= kSharedBytes);

  FrLoss loss;
  Ssim<T> maths;
  Tiling tiling;

  explicit Tiles(const FrSsim& args) : loss(args.loss), maths(args) {
    const int lost = kBackward ? 0 : 2 * maths.inset;
    tiling = {loss.x.size[0] * (kBackward ? loss.x.size[1] : 1), height_of(loss.x) - lost,
              width_of(loss.x) - lost, Tile::kHeight, Tile::kWidth};
  }

  FR_DEVICE void operator()() const {
    if constexpr (kBackward) {
      const int64_t plane = tiling.plane();
      const int top = tiling.top(), left = tiling.left();
      const int64_t n = plane / loss.x.size[1], c = plane - n * loss.x.size[1];
      find_coefficients(n, c, top, left);
      put_gradients(n, c, top, left);
    } else {
      map_and_sum<A>(loss, tiling, [&](int64_t n, int top, int left, auto put) {
        for (int64_t c = 0; c < loss.x.size[1]; ++c) {
          find_moments(n, c, top + maths.inset, left + maths.inset, Tile::kHeight, Tile::kWidth,
                       [&](int row, int column, const Maps<T>& moments) {
                         const int y = top + row, x = left + column;
                         if (!tiling.has(y, x)) return;
                         put(c, y, x, maths.value(moments), mask_at<T>(loss, n, y, x));
                       });
        }
      });
    }
  }

  FR_DEVICE int radius() const { return kRadius == kAnyRadius ? maths.radius : kRadius; }

  // Calls store(line, i, blur of load(line, i) ... load(line, i + 2 radius)), then a barrier.
  template <typename Load, typename Store>
  FR_DEVICE void blur_lines(int lines, int length, Load load, Store store) const {
    const int r = radius();
    for_each_cell(ceil_div(length, kRun), lines, [&](int run, int line) {
      const int first = at_most(run * kRun, length - kRun);
      Maps<T> sums[kRun] = {};
#pragma unroll(kRadius == kAnyRadius ? 1 : 2 * kRadius + kRun)
      for (int j = 0; j < 2 * r + kRun; ++j) {
        const Cell<T, 4> in = load(line, first + j);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const int k = at_least(j - i - r, i + r - j);
          for (int m = 0; m < 4 && k <= r; ++m) sums[i].at[m] += maths.taps[k] * in.at[m];
        }
      }
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (first + i >= run * kRun) store(line, first + i, sums[i]);
      }
    });
    __syncthreads();
  }

  // Blurs load(row, column), which spans the radius more on every side, into store(row, column).
  template <typename Load, typename Store>
  FR_DEVICE void blur_tile(int rows, int columns, Load load, Store store) const {
    Tile& tile = *shared<Tile>();
    blur_lines(rows + 2 * radius(), columns, load, [&](int row, int column, const Maps<T>& sum) {
      tile.along[row][column] = pack(sum);
    });
    blur_lines(
        columns, rows, [&](int column, int row) { return tile.along[row][column]; },
        [&](int column, int row, const Maps<T>& sum) { store(row, column, sum); });
  }

  static FR_DEVICE Cell<T, 4> pack(const Maps<T>& maps) {
    return {{maps.at[0], maps.at[1], maps.at[2], maps.at[3]}};
  }

  // s - centre and d at a pixel of the padded image.
  FR_DEVICE Cell<T, 2> pixel(int64_t n, int64_t c, int y, int x) const {
    y = maths.source(y, height_of(loss.x)), x = maths.source(x, width_of(loss.x));
    if (y < 0 || x < 0) return {{-maths.centre, 0}};
    const T a = A::get(loss.x, n, c, y, x), b = A::get(loss.y, n, c, y, x);
    return {{a + b - maths.centre, a - b}};
  }

  template <typename Store>
  FR_DEVICE void find_moments(int64_t n, int64_t c, int top, int left, int rows, int columns,
                              Store store) const {
    Tile& tile = *shared<Tile>();
    const int r = radius();
    for_each_cell(rows + 2 * r, columns + 2 * r, [&](int row, int column) {
      tile.pixels[row][column] = pixel(n, c, top - r + row, left - r + column);
    });
    __syncthreads();
    const auto load = [&](int row, int column) {
      const Cell<T, 2> p = tile.pixels[row][column];
      return Cell<T, 4>{{p.at[0], p.at[1], p.at[0] * p.at[0], p.at[1] * p.at[1]}};
    };
    blur_tile(rows, columns, load, store);
  }

  // The factor by which E, of common/ssim.h, scales a pixel.
  FR_DEVICE T edge_factor(int y, int x, T factor) const {
    return (maths.is_edge(y, tiling.height) ? factor : 1) *
           (maths.is_edge(x, tiling.width) ? factor : 1);
  }

  // A mirrored pixel has the moments of its original, so the halo needs no other care.
  FR_DEVICE void find_coefficients(int64_t n, int64_t c, int top, int left) const {
    const int r = radius(), inset = maths.inset;
    const auto store = [&](int row, int column, const Maps<T>& moments) {
      const int y = maths.source(top - r + row, tiling.height);
      const int x = maths.source(left - r + column, tiling.width);
      Maps<T> found{};
      if (tiling.has(y - inset, x - inset) && tiling.has(y + inset, x + inset)) {
        const T grad = A::get(loss.grad, n, c, y - inset, x - inset) *
                       mask_at<T>(loss, n, y - inset, x - inset);
        found = maths.coefficients(moments, grad * edge_factor(y, x, 2));
      }
      shared<Tile>()->coefficients[row][column] = pack(found);
    };
    find_moments(n, c, top - r, left - r, Tile::kHeight + 2 * r, Tile::kWidth + 2 * r, store);
  }

  FR_DEVICE void put_gradients(int64_t n, int64_t c, int top, int left) const {
    blur_tile(
        Tile::kHeight, Tile::kWidth,
        [&](int row, int column) { return shared<Tile>()->coefficients[row][column]; },
        [&](int row, int column, const Maps<T>& blurred) {
          const int y = top + row, x = left + column;
          if (!tiling.has(y, x)) return;
          const Cell<T, 2> p = pixel(n, c, y, x);
          const T factor = edge_factor(y, x, T(0.5));
          A::put(loss.grad_x, n, c, y, x, factor * maths.gradient_x(blurred, p.at[0], p.at[1]));
          if (!loss.grad_y.data) return;
          A::put(loss.grad_y, n, c, y, x, factor * maths.gradient_y(blurred, p.at[0], p.at[1]));
        });
  }
};

template <typename A, int kRadius>
void run(const FrSsim& args) {
  using Forward = Tiles<A, kRadius, false>;
  using Backward = Tiles<A, kRadius, true>;
  args.loss.grad.data
      ? Stream(args.loss.context).launch(Backward(args), sizeof(typename Backward::Tile))
      : launch_forward(args.loss, Forward(args), sizeof(typename Forward::Tile));
}

void ssim(FrSsim args) {
  put_wanted_gradient_first(args.loss);
  with_access({args.loss.x, args.loss.y}, [&](auto access) {
    using A = decltype(access);
    if constexpr (sizeof(typename A::Type) == 4) {
      if (args.window == 3) return run<A, 1>(args);
      if (args.window == 11) return run<A, 5>(args);
    }
    run<A, kAnyRadius>(args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_ssim(const FrSsim* args, int size) { return fr::enter(args, size, fr::ssim); }
