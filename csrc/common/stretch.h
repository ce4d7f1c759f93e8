// Stretches each pair of frames to [0, 1], between the levels that flowrecon/_core/levels.py
// defines: its lowest and highest, but for stray pixels and stamps.
//
// One pass over the frames fills a grid of cells, which each device does in its own way. A team of
// threads then finds a pair's two levels on that grid, and a second pass stretches the frames.
#pragma once

#include <float.h>

#include "common/stages.h"

namespace fr::stretch {

// A key is an integer in the order of half a pixel's value, at which no difference overflows. The
// low end is the high end of the negated frames, and negating a value flips its key's bits.
enum Side { kHigh, kLow };
constexpr int32_t kUnknown = ~0x7f800000;  // the key of minus infinity, on both sides
constexpr int32_t kOutside = INT32_MIN;    // of a cell in which no block starts

FR_INLINE int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }
FR_INLINE float value_of(int32_t key) { return bit_cast<float>(ordered(key)); }

// Adding 0 gives both zeros the same key.
FR_INLINE int32_t key_of(float value) {
  const int32_t bits = bit_cast<int32_t>(0.5f * value + 0.0f);
  return (bits & INT32_MAX) < ~kUnknown ? ordered(bits) : kUnknown;
}

FR_INLINE int32_t seen_from(Side side, int32_t key) {
  return side == kHigh || key == kUnknown ? key : ~key;
}

enum Fault { kFinite, kNan, kInfinite };

FR_INLINE int32_t fault_of(float value) {
  const int32_t size = bit_cast<int32_t>(value) & INT32_MAX;
  return size < ~kUnknown ? kFinite : size == ~kUnknown ? kInfinite : kNan;
}

// One row of cells in one channel of one frame. A block is 2 by 2 pixels, and has the level that
// all four reach.
struct Row {
  static constexpr int kPerCell = 4, kPerRow = 5;
  int32_t* data;
  int cells;

  // For each cell: its first pixel, its top block, and whether it lies in or near a stamp.
  FR_INLINE int32_t* pixels() const { return data + kPerRow; }
  FR_INLINE int32_t* blocks(Side side) const { return pixels() + (1 + side) * cells; }
  FR_INLINE int32_t* stamped() const { return pixels() + 3 * cells; }
  // For the whole row: its top pixel, its top block, and its worst fault.
  FR_INLINE int32_t& peak(Side side) const { return data[side]; }
  FR_INLINE int32_t& top(Side side) const { return data[2 + side]; }
  FR_INLINE int32_t& fault() const { return data[4]; }
};

// A pair's planes are the channels of its first frame, and then those of its second.
struct Grid {
  Planes first, second, memory;
  int step, planes, rows, columns;
  int block_height, block_width, block_rows, block_columns;  // in pixels, and in cells

  explicit Grid(const FrStages& args)
      : first(args.in[0]),
        second(args.in[1]),
        memory(args.out[2]),
        step(int(args.integers[0])),
        planes(2 * first.channels),
        rows(ceil_div(first.height, step)),
        columns(ceil_div(first.width, step)),
        block_height(at_least(first.height - 1, 1)),
        block_width(at_least(first.width - 1, 1)),
        block_rows(ceil_div(block_height, step)),
        block_columns(ceil_div(block_width, step)) {}

  FR_INLINE const float* line(int n, int plane, int y) const {
    return plane < first.channels ? first.row(n, plane, y)
                                  : second.row(n, plane - first.channels, y);
  }

  // The rows of all planes are numbered in one sequence.
  FR_INLINE Row row(int n, int index) const {
    return {reinterpret_cast<int32_t*>(memory.row(n, 0, index)), columns};
  }
};

struct Rules {
  double strays;  // the share of the pixels that may lie beyond each end
  double share;   // the most that a stamp covers
  float gap;      // it lies beyond the other levels by more than this many times their span
  int rim;        // in cells
};

constexpr int kBins = 256;

// Finds the levels of one pair. A team is `kGroups` groups of `kLanes` threads, which all take the
// same branches. It has sum(), most(), wait(), and `bins` that its threads count() in.
template <typename Team>
struct Levels {
  const Grid& grid;
  const Rules& rules;
  Team team;
  int n;

  struct End {
    Side side;
    int32_t peak, level;
    bool has_stamp;
  };

  // Writes the low and the high level of the halved frames, and then each frame's worst fault.
  FR_INLINE void operator()(const Planes& found) const {
    const End low = end(kLow), high = end(kHigh);
    float below = value_of(low.level), above = value_of(high.level);
    if (low.has_stamp || high.has_stamp) {
      mark(low), mark(high), team.wait();
      const float rest_below = rest(low), rest_above = rest(high), span = rest_below + rest_above;
      if (is_stamp(low, below - rest_below, span)) below = rest_below;
      if (is_stamp(high, above - rest_above, span)) above = rest_above;
    }
    const int half = grid.first.channels * grid.rows;
    const auto fault = [](Row row) { return row.fault(); };
    const int32_t faults[] = {most(0, half, fault), most(half, 2 * half, fault)};
    if (team.group() || team.lane()) return;
    float* to = found.plane(n, 0);
    to[0] = is_finite(below) ? -below : 0, to[1] = is_finite(above) ? above : 0;
    to[2] = float(faults[0]), to[3] = float(faults[1]);
  }

  // The greatest value of a range of rows.
  template <typename Read>
  FR_INLINE int32_t most(int begin, int stop, Read read) const {
    int32_t found = kUnknown;
    const int thread = team.group() * Team::kLanes + team.lane();
    for (int i = begin + thread; i < stop; i += Team::kGroups * Team::kLanes) {
      found = at_least(found, read(grid.row(n, i)));
    }
    return team.most(found);
  }

  // Visits the cells of those rows that have a pixel of at least this level, which are mostly few.
  template <typename Visit>
  FR_INLINE void each(Side side, int32_t least, Visit visit) const {
    for (int i = team.group(); i < grid.planes * grid.rows; i += Team::kGroups) {
      const Row row = grid.row(n, i);
      if (row.peak(side) < least) continue;
      for (int x = team.lane(); x < row.cells; x += Team::kLanes) visit(row, i, x);
    }
  }

  FR_INLINE End end(Side side) const {
    const int rows = grid.planes * grid.rows;
    End e{side, most(0, rows, [&](Row row) { return row.peak(side); }), 0, false};
    e.level = level(e, most(0, rows, [&](Row row) { return row.top(side); }), false);
    // If every other row is unknown, so are all blocks, and perhaps all cells' first pixels.
    if (e.level == kUnknown) e.level = e.peak;
    int ties = 0, cells = 0;
    each(side, e.level, [&](Row row, int, int x) { ties += is_tie(e, row, x); });
    each(side, e.level, [&](Row row, int, int x) { cells += holds(e, row, x); });
    ties = team.sum(ties), cells = team.sum(cells);
    const bool is_flat = e.level == e.peak || ties >= 4;
    e.has_stamp = is_flat && cells > 0 && float(cells) <= float(rules.share * inner_cells());
    return e;
  }

  FR_INLINE int inner_cells() const { return grid.planes * grid.block_rows * grid.block_columns; }

  static FR_INLINE bool is_tie(const End& e, Row row, int x) {
    return (row.blocks(e.side)[x] != kOutside) & (seen_from(e.side, row.pixels()[x]) == e.level);
  }

  static FR_INLINE bool holds(const End& e, Row row, int x) {
    return is_tie(e, row, x) | (row.blocks(e.side)[x] == e.level);
  }

  // The top block's level, unless more pixels than strays lie beyond it. Each round counts the
  // pixels of a range of keys in bins, and goes on in the bin that holds the wanted one.
  FR_INLINE int32_t level(const End& e, int32_t top, bool without_stamps) const {
    if (top >= e.peak) return top;
    const int count = without_stamps ? inner_cells() : grid.planes * grid.rows * grid.columns;
    int rank = 1 + int(rules.strays * count), shift = 0;
    int32_t least = top + 1;
    uint32_t range = uint32_t(e.peak) - uint32_t(least);
    for (;; range = at_most(range, (1u << shift) - 1)) {
      for (shift = 0; range >> shift >= kBins;) ++shift;
      team.clear();
      each(e.side, least, [&](Row row, int, int x) {
        const uint32_t above = uint32_t(seen_from(e.side, row.pixels()[x])) - uint32_t(least);
        if (above > range) return;
        if (without_stamps && (row.stamped()[x] || row.blocks(e.side)[x] == kOutside)) return;
        team.count(above >> shift);
      });
      team.wait();
      int bin = int(range >> shift);
      for (; bin >= 0 && team.bins[bin] < rank; --bin) rank -= team.bins[bin];
      if (bin < 0) return top;
      least = int32_t(uint32_t(least) + (uint32_t(bin) << shift)), range -= uint32_t(bin) << shift;
      if (!shift) return least;
    }
  }

  // Marks the stamp and its rim.
  FR_INLINE void mark(const End& e) const {
    if (!e.has_stamp) return;
    each(e.side, e.level, [&](Row row, int i, int x) {
      if (!holds(e, row, x)) return;
      const int y = i % grid.rows, right = at_most(x + rules.rim, grid.columns - 1);
      for (int dy = -at_most(rules.rim, y); dy <= rules.rim && y + dy < grid.rows; ++dy) {
        int32_t* stamped = grid.row(n, i + dy).stamped();
        for (int k = at_least(x - rules.rim, 0); k <= right; ++k) stamped[k] = 1;
      }
    });
  }

  // The level of all that is not marked.
  FR_INLINE float rest(const End& e) const {
    int32_t top = kUnknown;
    for (int i = team.group(); i < grid.planes * grid.rows; i += Team::kGroups) {
      const Row row = grid.row(n, i);
      if (row.top(e.side) <= top) continue;
      for (int x = team.lane(); x < row.cells; x += Team::kLanes) {
        if (!row.stamped()[x]) top = at_least(top, row.blocks(e.side)[x]);
      }
    }
    return value_of(level(e, team.most(top), true));
  }

  FR_INLINE bool is_stamp(const End& e, float gap, float span) const {
    return e.has_stamp && span > 0 && gap > rules.gap * span && (is_still(e) || is_textured());
  }

  // Whether the stamp lies at the same pixels in all planes.
  FR_INLINE bool is_still(const End& e) const {
    int32_t moves = 0;
    each(e.side, e.level, [&](Row row, int i, int x) {
      if (moves || !holds(e, row, x)) return;
      const int y = i % grid.rows, plane = i / grid.rows, next = (plane + 1) % grid.planes;
      moves = !holds(e, grid.row(n, next * grid.rows + y), x) ||
              place(e.side, plane, y, x) != place(e.side, next, y, x);
    });
    return !team.most(moves);
  }

  // Where a cell's top block lies, or the first of several.
  FR_INLINE int place(Side side, int plane, int row, int column) const {
    const int bottom = at_most((row + 1) * grid.step, grid.block_height);
    const int right = at_most((column + 1) * grid.step, grid.block_width);
    int32_t top = kOutside;
    int found = 0;
    for (int y = row * grid.step; y < bottom; ++y) {
      for (int x = column * grid.step; x < right; ++x) {
        int32_t block = INT32_MAX;
        FR_NO_UNROLL for (int k = 0; k < 4; ++k) {
          const float* line = grid.line(n, plane, y + k / 2);
          const float value = line[at_most(x + k % 2, grid.first.width - 1)];
          block = at_most(block, seen_from(side, key_of(value)));
        }
        if (block > top) top = block, found = y * grid.first.width + x;
      }
    }
    return found;
  }

  // Whether pixels lie closer to their neighbours than to the mean. In noise they lie farther.
  FR_INLINE bool is_textured() const {
    double spread = 0, steps = 0;
    int pixels = 0, neighbours = 0;
    for (int plane = 0; plane < grid.planes; ++plane) {
      double sum = 0;
      int count = 0;
      each_unmarked(plane, [&](double pixel, double) { sum += pixel, ++count; });
      const double mean = team.sum(sum) / team.sum(count);
      each_unmarked(plane, [&](double pixel, double beside) {
        spread += fabs(pixel - mean), ++pixels;
        if (beside == beside) steps += fabs(pixel - beside), ++neighbours;
      });
    }
    steps = team.sum(steps) / team.sum(neighbours);
    return steps < team.sum(spread) / team.sum(pixels);
  }

  // Visits the first two pixels of the cells in every fourth row.
  template <typename Visit>
  FR_INLINE void each_unmarked(int plane, Visit visit) const {
    for (int y = 4 * team.group(); y < grid.block_rows; y += 4 * Team::kGroups) {
      const int32_t* stamped = grid.row(n, plane * grid.rows + y).stamped();
      for (int x = team.lane(); x < grid.block_columns; x += Team::kLanes) {
        const float* pixel = grid.line(n, plane, y * grid.step) + x * grid.step;
        if (!stamped[x] && *pixel == *pixel) visit(*pixel, pixel[grid.first.width > 1]);
      }
    }
  }
};

struct Stretch {
  Planes first, second, found, out;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const bool is_first = at.n < first.samples;
    At pair = at;
    pair.n = is_first ? at.n : at.n - first.samples;
    const float* levels = found.plane(pair.n, 0);
    const float low = levels[0], span = at_least(levels[1] - low, FLT_MIN);
    for (int c = 0; c < out.channels; ++c) {
      const V value = is_first ? pair(first, c) : pair(second, c);
      at.put(out, c, clamp((0.5f * value - low) / span, V{}, V{} + 1));
    }
  }
};

// in: first, second. out: the stretched frames, what Levels finds, and the grid's memory.
// integers: the side of a cell, and the rim. reals: strays, share, gap.
// `find` fills the grid and runs Levels.
template <typename Find>
void stretch(const FrStages& args, Find find) {
  const Grid grid(args);
  const Planes out(args.out[0]), found(args.out[1]);
  if (grid.memory.height != grid.planes * grid.rows ||
      grid.memory.width != Row::kPerRow + Row::kPerCell * grid.columns) {
    throw Failure{"the grid has the wrong size"};
  }
  const double* reals = args.reals;
  find(grid, Rules{reals[0], reals[1], float(reals[2]), int(args.integers[1])}, found);
  const Stretch stage{grid.first, grid.second, found, out};
  run_stages(args, out, [&](auto& stages) { stages.add(stage); }, 4 * out.channels);
}

}  // namespace fr::stretch
