// The cost volume and its gradients, as small matrix products whose elements are vectors of pixels.
//
// Each pass walks down one feature map, the source. A row of the source meets one row of the other
// side for each row of the patch, and those rows wait in a ring that stays in the cache. Several of
// them are worked on at once, so that they share each shifted load of the source. Every result is
// summed in one order, however the rows are cut into bands and tiles.
#include "common/correlation.h"

#include "cpu/channels.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

// A tile's sums, one factor for each of its rows and one more factor must fit in the registers, of
// which AVX-512 and NEON have 32, and the others 16.
#if FR_VECTOR_BYTES == 64 || defined(FR_NEON)
constexpr int kTileRows = 5, kTileShifts = 5;
#else
constexpr int kTileRows = 3, kTileShifts = 4;
#endif
constexpr int kTileChannels = 4;

// The size of the next tile, when what is left is cut into the fewest and most even tiles.
FR_INLINE int next_tile(int left, int most) { return ceil_div(left, ceil_div(left, most)); }

// Calls run with `count`, which is from 1 to kMost, as a constant.
template <int kMost, typename Run>
FR_INLINE void with_constant(int count, Run run) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, run);
  }
  run(std::integral_constant<int, kMost>{});
}

// One factor of a product. Its vector for a line and a term is at lines[line] + term * step.
template <typename T, int kLines>
struct Factor {
  const T* lines[kLines];
  int64_t step;
};

template <typename T, int kRows, int kColumns>
FR_INLINE void add_products(Vec<T> (&sums)[kRows][kColumns], const Factor<T, kRows>& rows,
                            const Factor<T, kColumns>& columns, int64_t terms) {
  int64_t row_offset = 0, column_offset = 0;
#pragma GCC unroll 4
  for (int64_t term = 0; term < terms; ++term) {
    Vec<T> held[kRows];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) held[r] = load(rows.lines[r] + row_offset);
#pragma GCC unroll 8
    for (int k = 0; k < kColumns; ++k) {
      const Vec<T> shared = load(columns.lines[k] + column_offset);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r][k] += held[r] * shared;
    }
    row_offset += rows.step, column_offset += columns.step;
  }
}

// The indices along an axis of the patch whose shifts are from `lowest` to `highest`.
struct Span {
  int first = 0, end = 0;

  Span(PatchAxis axis, int lowest, int highest) {
    while (first < axis.count && axis.shift(first) < lowest) ++first;
    for (end = first; end < axis.count && axis.shift(end) <= highest;) ++end;
  }

  int count() const { return end - first; }
};

// What both passes know: the sizes, one row of the source, and the ring.
template <typename T>
struct Sweep {
  const PatchAxis vertical, horizontal;
  const int64_t channels, padded_channels;
  const int height, width;
  const Span columns;  // those that meet the frame
  const int margin, depth;
  const T scale;
  ChannelMover<T> source;
  Rows<T> source_row, ring;
  Lookahead ahead;

  Sweep(const FrCorrelation& args, const FrTensor& features)
      : vertical(args, 0),
        horizontal(args, 1),
        channels(features.size[1]),
        padded_channels(ceil_div<int64_t>(channels, kTileChannels) * kTileChannels),
        height(height_of(features)),
        width(width_of(features)),
        columns(horizontal, 1 - width, width - 1),
        margin(horizontal.shift(columns.end - 1)),
        depth(at_most(2 * vertical.reach() + 1, height)),
        scale(correlation_scale<T>(args)),
        source(features),
        source_row(padded_channels, width, margin),
        ring(depth, padded_channels * whole_vectors<T>(width)) {}

  void read_source(int64_t n, int y) {
    source.read({n, 0, channels, y}, {source_row[0], source_row.pitch(), 1});
  }

  // Starts the list of what the work on row y will touch.
  void expect_source(int64_t n, int y) {
    ahead.clear();
    ahead.add(source.tensor(), {n, 0, channels, y});
  }

  // `across` is the number of tiles for one vector of pixels and one tile's rows of the patch.
  void spread_lookahead(Span rows, int64_t across) {
    ahead.spread_over(ceil_div(rows.count(), kTileRows) * across * ceil_div(width, kLanes<T>));
  }

  // In the ring, the channels of one vector of pixels follow each other, as a tile reads them.
  Slab<T> in_ring(int y) const { return {ring[y % depth], kLanes<T>, padded_channels}; }
};

// The source is the second map, and the ring holds the first.
template <typename T>
class Forward : Sweep<T> {
  using S = Sweep<T>;
  using S::vertical, S::horizontal, S::channels, S::height, S::width, S::columns, S::source_row;

 public:
  explicit Forward(const FrCorrelation& args)
      : S(args, args.pair.y),
        first_(args.pair.x),
        out_(args.pair.out),
        scores_(int64_t{at_most(kTileRows, vertical.count)} * horizontal.count, width),
        zeros_(1, kLanes<T>) {}

  void operator()(int64_t n, int top, int bottom) {
    int next = at_least(top - vertical.reach(), 0);
    for (int y = top; y < bottom; ++y) {
      for (; next < at_most(y + vertical.reach() + 1, height); ++next) {
        first_.read({n, 0, channels, next}, S::in_ring(next));
      }
      S::read_source(n, y);
      const Span rows(vertical, y - height + 1, y);
      expect(n, y + 1);
      S::spread_lookahead(rows, ceil_div(columns.count(), kTileShifts));
      for (int i = rows.first, count; i < rows.end; i += count) {
        count = next_tile(rows.end - i, kTileRows);
        with_constant<kTileRows>(count, [&](auto k) { this->template score_rows<k.value>(y, i); });
        for (int r = 0; r < count; ++r) {
          out_.write(patch_row(n, i + r, y - vertical.shift(i + r)), scores(r), S::scale);
        }
      }
      // These rows of the patch lead from row y out of the frame, so no source row writes them.
      for (int i = 0; i < vertical.count; ++i) {
        const int other = y + vertical.shift(i);
        if (other < 0 || other >= height) out_.write(patch_row(n, i, y), {zeros_[0], 0, 0}, 1);
      }
    }
  }

 private:
  void expect(int64_t n, int y) {
    S::expect_source(n, y);
    S::ahead.add(first_.tensor(), {n, 0, channels, y + vertical.reach()});
    for (int i = 0; i < vertical.count; ++i) {
      S::ahead.add(out_.tensor(), patch_row(n, i, y - vertical.shift(i)));
    }
  }

  ChannelRun patch_row(int64_t n, int i, int y) const {
    return {n, int64_t{i} * horizontal.count, horizontal.count, y};
  }

  Slab<T> scores(int r) const {
    return {scores_[int64_t{r} * horizontal.count], scores_.pitch(), 1};
  }

  // Scores row y of the source for kRows rows of the patch, from row i on.
  template <int kRows>
  FR_NO_INLINE void score_rows(int y, int i) {
    Factor<T, kRows> first{{}, kLanes<T>};
    for (int r = 0; r < kRows; ++r) first.lines[r] = S::in_ring(y - vertical.shift(i + r)).data;
    const int tile = next_tile(columns.count(), kTileShifts);
    for (int x = 0; x < width; x += kLanes<T>) {
      for (int j = columns.first; j < columns.end; j += tile) {
        with_constant<kTileShifts>(at_most(columns.end - j, tile), [&](auto k) {
          this->template score_tile<kRows, k.value>(first, j, x);
        });
      }
      for (int r = 0; r < kRows; ++r) first.lines[r] += S::padded_channels * kLanes<T>;
    }
  }

  template <int kRows, int kShifts>
  FR_NO_INLINE void score_tile(const Factor<T, kRows>& first, int j, int x) {
    Factor<T, kShifts> second{{}, source_row.pitch()};
    for (int k = 0; k < kShifts; ++k) second.lines[k] = source_row[0] + x + horizontal.shift(j + k);
    S::ahead.fetch();
    Vec<T> sums[kRows][kShifts] = {};
    add_products(sums, first, second, channels);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int k = 0; k < kShifts; ++k) store(scores(r).at(j + k, x), sums[r][k]);
    }
  }

  ChannelMover<T> first_, out_;
  Rows<T> scores_, zeros_;
};

// The gradient of one map is the other map, shifted and weighted by the volume's gradient. So the
// other map is the source, and the ring holds the sums. For the second map's gradient every
// displacement is reversed, and the weights move with it.
template <typename T>
class Backward : Sweep<T> {
  using S = Sweep<T>;
  using S::vertical, S::horizontal, S::height, S::width, S::columns, S::source_row;

 public:
  Backward(const FrCorrelation& args, bool second)
      : S(args, second ? args.pair.x : args.pair.y),
        second_(second),
        sign_(second ? -1 : 1),
        grad_(args.pair.grad),
        out_(second ? args.pair.grad_y : args.pair.grad_x),
        weights_(int64_t{at_most(kTileRows, vertical.count)} * columns.count(), width, S::margin) {}

  void operator()(int64_t n, int top, int bottom) {
    const int reach = vertical.reach(), end = at_most(bottom + reach, height);
    int next = top;
    for (int y = at_least(top - reach, 0); y < end; ++y) {
      const Span rows = second_ ? Span(vertical, top - y, bottom - 1 - y)
                                : Span(vertical, y - bottom + 1, y - top);
      if (rows.count()) S::read_source(n, y);
      expect(n, y + 1);
      S::spread_lookahead(rows, S::padded_channels / kTileChannels);
      for (int i = rows.first, count; i < rows.end; i += count) {
        count = next_tile(rows.end - i, kTileRows);
        for (int r = 0; r < count; ++r) read_weights(n, y, i + r, r);
        with_constant<kTileRows>(count, [&](auto k) { this->template add_rows<k.value>(y, i); });
      }
      for (; next < bottom && (next <= y - reach || y == end - 1); ++next) {
        out_.write({n, 0, S::channels, next}, S::in_ring(next), S::scale);
        S::ring.fill(next % S::depth, 0);
      }
    }
  }

 private:
  // The row of the gradient to which row y of the source adds, through row i of the patch.
  int target(int y, int i) const { return y - sign_ * vertical.shift(i); }

  ChannelRun patch_row(int64_t n, int y, int i) const {
    const int64_t first = int64_t{i} * horizontal.count + columns.first;
    return {n, first, columns.count(), second_ ? y : target(y, i)};
  }

  void expect(int64_t n, int y) {
    S::expect_source(n, y);
    for (int i = 0; i < vertical.count; ++i) S::ahead.add(grad_.tensor(), patch_row(n, y, i));
    S::ahead.add(out_.tensor(), {n, 0, S::channels, y - vertical.reach()});
  }

  T* weights(int r) const { return weights_[int64_t{r} * columns.count()]; }

  // A row of weights always moves by the same shift, so what it leaves uncovered stays zero.
  void read_weights(int64_t n, int y, int i, int r) {
    Slab<T> to{weights(r), weights_.pitch(), 1};
    if (second_) to.data += horizontal.shift(columns.first), to.channel_step += horizontal.step;
    grad_.read(patch_row(n, y, i), to);
  }

  // Adds row y of the source to the sums of kRows rows of the patch, from row i on.
  template <int kRows>
  FR_NO_INLINE void add_rows(int y, int i) {
    const int64_t count = S::padded_channels, pitch = source_row.pitch();
    const int terms = columns.count();
    const T* leftmost = source_row[0] + sign_ * horizontal.shift(columns.first);
    Factor<T, kRows> weight{{}, weights_.pitch()};
    Factor<T, kTileChannels> features{{}, sign_ * horizontal.step};
    T* totals[kRows];
    for (int r = 0; r < kRows; ++r) totals[r] = S::in_ring(target(y, i + r)).data;
    for (int x = 0; x < width; x += kLanes<T>) {
      for (int r = 0; r < kRows; ++r) weight.lines[r] = weights(r) + x;
      for (int64_t c = 0; c < count; c += kTileChannels) {
        const int64_t at = x * count + c * kLanes<T>;
        S::ahead.fetch();
        Vec<T> sums[kRows][kTileChannels];
#pragma GCC unroll 8
        for (int k = 0; k < kTileChannels; ++k) {
          features.lines[k] = leftmost + (c + k) * pitch + x;
#pragma GCC unroll 8
          for (int r = 0; r < kRows; ++r) sums[r][k] = load(totals[r] + at + k * kLanes<T>);
        }
        add_products(sums, weight, features, terms);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
          for (int k = 0; k < kTileChannels; ++k) {
            store(totals[r] + at + k * kLanes<T>, sums[r][k]);
          }
        }
      }
    }
  }

  bool second_;
  int sign_;
  ChannelMover<T> grad_, out_;
  Rows<T> weights_;
};

void correlation(const FrCorrelation& args) {
  const FrPair& pair = args.pair;
  const Extent extent{pair.x.size[0], height_of(pair.x),
                      args.patch[0] * args.patch[1] * pair.x.size[1] * pair.x.size[3], 1};
  with_working_type(pair.x, pair.y, [&](auto zero) {
    using T = decltype(zero);
    if (!pair.grad.data) return for_each_band<Forward<T>>(pair.context, extent, args);
    for (const bool second : {false, true}) {
      if ((second ? pair.grad_y : pair.grad_x).data) {
        for_each_band<Backward<T>>(pair.context, extent, args, second);
      }
    }
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_correlation(const FrCorrelation* args, int size) {
  return fr::enter(args, size, fr::correlation);
}
