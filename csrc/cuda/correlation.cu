// The cost volume. A block stages a few channels of a tile's neighbourhood in shared memory. A
// thread keeps sums for a run of one column, so each value that it reads feeds many products.
//
// The rows of a tile lie one dilation apart, so that down a column no dilation is left to handle.
#include "common/correlation.h"
#include "cuda/line.cuh"

namespace fr {
namespace {

// The most displacements along an axis that one staging serves, and the columns that it holds.
constexpr int kShifts = 9, kPitch = kWarp + kShifts - 1;

// One axis of the patch, in groups of displacements that are staged together.
struct Groups : PatchAxis {
  int groups, size;

  Groups(const FrCorrelation& args, int axis) : PatchAxis(args, axis) {
    groups = ceil_div(count, axis == 0 ? kShifts : (kShifts - 1) / step + 1);
    size = ceil_div(count, groups);
  }
};

template <typename T>
struct Correlation {
  static constexpr int kChannels = 32 / sizeof(T);

  Groups vertical, horizontal;
  int64_t channels;
  int height, width;
  int phases;  // the remainders of a row's number by the dilation
  T scale;
  Tiling tiling;  // a row of it is a row of tiles

  Correlation(const FrCorrelation& args, int tile_height)
      : vertical(args, 0),
        horizontal(args, 1),
        channels(args.pair.x.size[1]),
        height(height_of(args.pair.x)),
        width(width_of(args.pair.x)),
        phases(at_most(vertical.step, height)),
        scale(correlation_scale<T>(args)),
        tiling{args.pair.x.size[0], phases * ceil_div(height, tile_height * vertical.step), width,
               1} {}

  FR_DEVICE int first_row(int tile_height) const {
    return tiling.top() / phases * tile_height * vertical.step + tiling.top() % phases;
  }

  // Bit k says whether the k-th row from `top` lies in the frame. One outside adds nothing, not
  // even to a NaN.
  template <int kRows>
  FR_DEVICE unsigned rows_inside(int top) const {
    unsigned bits = 0;
    FR_UNROLL for (int k = 0; k < kRows; ++k) bits |=
        unsigned{is_within(top + k * vertical.step, height)} << k;
    return bits;
  }

  // The block copies `rows` rows of the channels from c on, with zeros outside the tensor.
  template <int kRows, int kColumns>
  FR_DEVICE void stage(const Strided<T>& from, int64_t n, int64_t c, int top, int left, int rows,
                       T (&to)[kChannels][kRows][kColumns]) const {
    const int count = int(at_most<int64_t>(channels - c, kChannels));
    FR_NO_UNROLL for (unsigned i = thread_index(); i < unsigned(rows * kColumns);
                      i += kWarp * blockDim.y) {
      const int row = i / kColumns, column = i % kColumns;
      const int y = top + row * vertical.step, x = left + column;
      const int wanted = is_within(y, height) && is_within(x, width) ? count : 0;
      const auto values = from.channels(n, y, x, c)
                              .template fetch_where<kChannels>([&](int k) { return k < wanted; })
                              .values();
      FR_UNROLL for (int k = 0; k < kChannels; ++k) to[k][row][column] = values[k];
    }
  }
};

// A plane of the tiling is one sample's group of displacements. Each warp takes a column of those.
template <typename T, typename Base = Correlation<T>>
struct Forward : Base, Bounds<T, kWarp * kShifts, 2> {
  using Base::kChannels, Base::vertical, Base::horizontal, Base::tiling;
  static constexpr int kRun = sizeof(T) == 4 ? 6 : 2, kTall = kRun + kShifts - 1;

  struct Shared {
    T own[kChannels][kRun][kWarp], other[kChannels][kTall][kPitch];
  };

  Strided<T> first, second, out;

  explicit Forward(const FrCorrelation& args)
      : Base(args, kRun), first(args.pair.x), second(args.pair.y), out(args.pair.out) {
    tiling.planes *= int64_t{vertical.groups} * horizontal.groups;
  }

  FR_DEVICE void operator()() const {
    Shared& memory = *shared<Shared>();
    const int64_t row = tiling.plane() / horizontal.groups, n = row / vertical.groups;
    const int i = int(row - n * vertical.groups) * vertical.size;
    const int j = int(tiling.plane() - row * horizontal.groups) * horizontal.size;
    const int top = this->first_row(kRun), left = tiling.left();
    const int column = thread_x() + thread_y() * horizontal.step;
    Run<T, kRun> sums[kShifts] = {};
    FR_NO_UNROLL for (int64_t c = 0; c < this->channels; c += kChannels) {
      __syncthreads();
      this->stage(first, n, c, top, left, kRun, memory.own);
      this->stage(second, n, c, top + vertical.shift(i), left + horizontal.shift(j),
                  kRun + vertical.size - 1, memory.other);
      __syncthreads();
      FR_NO_UNROLL for (int k = 0; k < kChannels; k += 2) {
        add(sums, memory, k, column), add(sums, memory, k + 1, column);
      }
    }
    const int x = left + thread_x(), count = at_most(vertical.size, vertical.count - i);
    if (x >= this->width || j + thread_y() >= horizontal.count) return;
    const int rows = ceil_div(this->height - top, vertical.step);
    Line<T> line = out.column(n, int64_t{i} * horizontal.count + j + thread_y(), x, top);
    line.step *= vertical.step;
    const unsigned inside = this->template rows_inside<kTall>(top + vertical.shift(i));
    FR_UNROLL for (int s = 0; s < kShifts; ++s, line.start += horizontal.count * out.step[1]) {
      if (s >= count) break;
      const auto value = [&](int p) {
        return inside >> (p + s) & 1 ? sums[s][p] * this->scale : 0;
      };
      line.store(run_of<kRun>(value), rows);
    }
  }

  // Rows that were not staged only reach the sums of displacements that are not stored.
  static FR_DEVICE void add(Run<T, kRun> (&sums)[kShifts], const Shared& memory, int k,
                            int column) {
    const auto own = run_of<kRun>([&](int p) { return memory.own[k][p][thread_x()]; });
    const auto other = run_of<kTall>([&](int p) { return memory.other[k][p][column]; });
    FR_UNROLL for (int s = 0; s < kShifts; ++s) {
      FR_UNROLL for (int p = 0; p < kRun; ++p) sums[s][p] += own[p] * other[p + s];
    }
  }
};

// The gradient of one input is the other input's neighbourhood, weighted by the volume's
// gradient. For the second input every displacement is reversed, and the weights move with it.
// A plane of the tiling is a few channels of one sample.
template <typename T, typename Base = Correlation<T>>
struct Backward : Base, Bounds<T> {
  using Base::kChannels, Base::vertical, Base::horizontal, Base::tiling;
  static constexpr int kRun = sizeof(T) == 4 ? 4 : 1, kHeight = kWarps * kRun;
  using Sums = Run<T, kRun>[kChannels];

  struct Shared {
    T features[kChannels][kHeight + kShifts - 1][kPitch];
  };

  Strided<T> features, grad, out;
  bool reversed;
  int64_t chunks;
  // The bytes between the weights of neighbouring displacements, and from a pixel to its first.
  int64_t next_down, next_across, to_first = 0;
  int64_t next_row;              // and between those of a thread's pixels
  int first_down, first_across;  // the first displacement

  Backward(const FrCorrelation& args, bool second)
      : Base(args, kHeight),
        features(second ? args.pair.x : args.pair.y),
        grad(args.pair.grad),
        out(second ? args.pair.grad_y : args.pair.grad_x),
        reversed(second),
        chunks(ceil_div<int64_t>(this->channels, kChannels)),
        next_down(horizontal.count * grad.step[1]),
        next_across(grad.step[1]),
        next_row(vertical.step * grad.step[2]),
        first_down(second ? -vertical.reach() : vertical.shift(0)),
        first_across(second ? -horizontal.reach() : horizontal.shift(0)) {
    tiling.planes *= chunks;
    if (!second) return;
    to_first = vertical.count * next_down - next_across;
    to_first += first_down * grad.step[2] + first_across * grad.step[3];
    next_down = next_row - next_down;
    next_across = horizontal.step * grad.step[3] - next_across;
  }

  FR_DEVICE void operator()() const {
    const int64_t n = tiling.plane() / chunks, c = (tiling.plane() - n * chunks) * kChannels;
    const int top = this->first_row(kHeight), left = tiling.left();
    const int y = top + thread_y() * kRun * vertical.step, x = left + thread_x();
    const bool inside = y < this->height && x < this->width;
    Sums sums = {};
    FR_NO_UNROLL for (int i = 0; i < vertical.count; i += vertical.size) {
      FR_NO_UNROLL for (int j = 0; j < horizontal.count; j += horizontal.size) {
        __syncthreads();
        this->stage(features, n, c, top + first_down + i * vertical.step,
                    left + first_across + j * horizontal.step, kHeight + vertical.size - 1,
                    shared<Shared>()->features);
        __syncthreads();
        if (inside) add_group(sums, n, i, j, y, x);
      }
    }
    const int count = int(at_most<int64_t>(this->channels - c, kChannels));
    FR_UNROLL for (int p = 0; p < kRun; ++p) {
      if (!inside || y + p * vertical.step >= this->height) break;
      const auto values = run_of<kChannels>([&](int k) { return sums[k][p] * this->scale; });
      out.channels(n, y + p * vertical.step, x, c).store(values, count);
    }
  }

  // The group of displacements from row i and column j of the patch on.
  FR_DEVICE void add_group(Sums& sums, int64_t n, int i, int j, int y, int x) const {
    const int count = at_most(vertical.size, vertical.count - i);
    const unsigned inside =
        this->template rows_inside<kRun + kShifts - 1>(y + first_down + i * vertical.step);
    // Bit s says whether row p has a weight for displacement s.
    const auto exists = run_of<kRun>([&](int p) {
      return y + p * vertical.step < this->height ? inside >> p & ((1u << count) - 1) : 0;
    });
    uint64_t start = grad.column(n, 0, x, y).start + to_first + i * next_down + j * next_across;
    const int end = at_most(horizontal.size, horizontal.count - j);
    FR_NO_UNROLL for (int t = 0; t < end; ++t, start += next_across) {
      // Both the weights and the features are 0 there.
      if (reversed && !is_within(x + first_across + (j + t) * horizontal.step, this->width))
        continue;
      const auto fetched = run_of<kRun>([&](int p) {
        const Line<T> line{start + p * next_row, next_down, grad.dtype};
        return line.template fetch_where<kShifts>([&](int s) { return exists[p] >> s & 1; });
      });
      const auto weights = run_of<kRun>([&](int p) { return fetched[p].values(); });
      add_column(sums, weights, count, thread_x() + t * horizontal.step);
    }
  }

  static FR_DEVICE void add_column(Sums& sums, const Run<Run<T, kShifts>, kRun>& weights, int count,
                                   int column) {
    const auto& staged = shared<Shared>()->features;
    FR_UNROLL for (int s = 0; s < kShifts; ++s) {
      if (s >= count) break;
      FR_UNROLL for (int k = 0; k < kChannels; ++k) {
        FR_UNROLL for (int p = 0; p < kRun; ++p) {
          sums[k][p] += weights[p][s] * staged[k][thread_y() * kRun + p + s][column];
        }
      }
    }
  }
};

template <typename T>
void run(const FrCorrelation& args) {
  const FrPair& pair = args.pair;
  const Stream stream(pair.context);
  if (!pair.grad.data) {
    const Forward<T> kernel(args);
    stream.launch(kernel, sizeof(typename Forward<T>::Shared), dim3(kWarp, kernel.horizontal.size));
  }
  const size_t shared_size = sizeof(typename Backward<T>::Shared);
  if (pair.grad_x.data) stream.launch(Backward<T>(args, false), shared_size);
  if (pair.grad_y.data) stream.launch(Backward<T>(args, true), shared_size);
}

void correlation(const FrCorrelation& args) {
  with_working_type(args.pair.x, args.pair.y, [&](auto zero) { run<decltype(zero)>(args); });
}

}  // namespace
}  // namespace fr

const char* flowrecon_correlation(const FrCorrelation* args, int size) {
  return fr::enter(args, size, fr::correlation);
}
