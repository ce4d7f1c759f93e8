// A block turns 32 pixels of 32 channels in shared memory, so that both sides are coalesced.
#include "common/lookup.h"
#include "cuda/line.cuh"

namespace fr {
namespace {

// Even planes of the tiling are samples of a, and odd ones of b. Its rows are channels.
template <typename T>
struct Turn : Bounds<T> {
  static constexpr int kRun = kWarp / kWarps;
  using Square = T[kWarp][kWarp + 1];  // by channel and pixel

  Strided<T> a, b;
  T* table;
  int64_t rows;
  int height, width, channels, levels;
  bool adjoint;
  T scale;
  Tiling tiling;

  explicit Turn(const FrFeatureTable& args)
      : a(args.a),
        b(args.b),
        table(data_of<T>(args.table)),
        rows(args.table.size[1]),
        height(height_of(args.a)),
        width(width_of(args.a)),
        channels(int(args.a.size[1])),
        levels(int(args.levels)),
        adjoint(args.adjoint),
        scale(feature_scale<T>(args)),
        tiling{2 * args.a.size[0], int(args.table.size[2]), height * width, kWarp, kWarp} {}

  FR_DEVICE void operator()() const {
    Square& square = *shared<Square>();
    const int64_t n = tiling.plane() / 2;
    const bool second = tiling.plane() % 2;
    const int first = thread_y() * kRun, pitch = tiling.height;
    const int pixels = at_most(tiling.width - tiling.left(), kWarp);
    // In a map, a thread has a run of channels of one pixel.
    const int pixel = tiling.left() + at_most(thread_x(), pixels - 1), c = tiling.top() + first;
    const Strided<T> map = second ? b : a;
    const Line<T> line = map.channels(n, pixel / width, pixel % width, c);
    const auto in_map = [&](int k) { return thread_x() < pixels && c + k < channels; };
    // In the table, it has a run of pixels of one channel.
    T* const column = table + n * rows * pitch + at_most(tiling.top() + thread_x(), pitch - 1);
    const T gain = second ? 1 : scale;
    if (adjoint) {
      FR_UNROLL for (int k = 0; k < kRun; ++k) {
        const int i = tiling.left() + at_most(first + k, pixels - 1);
        square[thread_x()][first + k] = second ? collect(column, i) : column[int64_t{i} * pitch];
      }
      __syncthreads();
      const auto value = [&](int k) { return gain * square[first + k][thread_x()]; };
      return line.store_where(run_of<kRun>(value), in_map);
    }
    const auto values = line.template fetch_where<kRun>(in_map).values();
    FR_UNROLL for (int k = 0; k < kRun; ++k) square[first + k][thread_x()] = gain * values[k];
    __syncthreads();
    const int64_t row = int64_t{second} * tiling.width + tiling.left();
    FR_UNROLL for (int k = first; k < first + kRun; ++k) {
      if (k < pixels && tiling.top() + thread_x() < pitch) {
        column[(row + k) * pitch] = square[thread_x()][k];
      }
    }
  }

  // The gradient of a pixel of b, from every level that it went into.
  FR_DEVICE T collect(const T* column, int pixel) const {
    int y = pixel / width, x = pixel % width;
    Level level(height, width, 0);
    T sum = 0, share = 1;
    FR_NO_UNROLL for (int l = 0; l < levels && y < level.height && x < level.width; ++l) {
      sum += share * column[level.row(y, x) * tiling.height];
      level = level.next(), share *= T(0.25), y /= 2, x /= 2;
    }
    return sum;
  }
};

// Makes the level after `fine`. The rows of the tiling are its pixels.
template <typename T>
struct Pool : Bounds<T> {
  T* table;
  int64_t rows;
  Level fine;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int pixel = tiling.top() + thread_y(), c = tiling.left() + thread_x();
    if (!tiling.has(pixel, c)) return;
    const Level coarse = fine.next();
    const int y = pixel / coarse.width, x = pixel % coarse.width;
    const int64_t pitch = tiling.width;
    T* const column = table + tiling.plane() * rows * pitch + c;
    const T *upper = column + fine.row(2 * y, 2 * x) * pitch, *lower = upper + fine.width * pitch;
    column[coarse.row(y, x) * pitch] =
        ((*upper + *lower) + (upper[pitch] + lower[pitch])) * T(0.25);
  }
};

void feature_table(const FrFeatureTable& args) {
  const Stream stream(args.context);
  const FrTensor& table = args.table;
  with_working_type(table, table, [&](auto zero) {
    using T = decltype(zero);
    stream.launch(Turn<T>(args), sizeof(typename Turn<T>::Square));
    Level level(height_of(args.a), width_of(args.a), 0);
    for (int l = 1; l < args.levels && !args.adjoint && !level.next().frame().is_empty(); ++l) {
      const Tiling tiling{table.size[0], level.next().frame().area(), int(table.size[2])};
      stream.launch(Pool<T>{{}, data_of<T>(table), table.size[1], level, tiling});
      level = level.next();
    }
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_feature_table(const FrFeatureTable* args, int size) {
  return fr::enter(args, size, fr::feature_table);
}
