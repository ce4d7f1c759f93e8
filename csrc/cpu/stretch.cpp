#include "common/stretch.h"

#include <algorithm>

#include "cpu/stages.h"

namespace fr::stretch {
namespace {

// Works along whole rows of pixels, in loops of integers that the compiler turns into vectors.
class FillGrid {
 public:
  explicit FillGrid(const Grid& grid)
      : grid_(grid), width_(grid.first.width), memory_(6 * size_t(width_ + 1)) {}

  void operator()(int64_t sample, int top, int bottom) {
    const int n = int(sample / grid_.planes), plane = int(sample % grid_.planes);
    for (int y = top; y < bottom; ++y) fill(n, plane, y);
  }

 private:
  // Lines 0 and 1 take turns with the keys of a row of pixels, and 2 and 3 are those from below.
  // Lines 4 and 5 have each column's top block.
  int32_t* line(int index) { return memory_.data() + index * size_t(width_ + 1); }

  void fill(int n, int plane, int index) {
    const Row row = grid_.row(n, plane * grid_.rows + index);
    const int step = grid_.step, top = index * step;
    row.peak(kHigh) = row.peak(kLow) = kUnknown, row.fault() = kFinite;
    std::fill(line(4), line(6), kOutside);
    read(grid_.line(n, plane, top), top % 2, row);
    const int32_t* keys = line(top % 2);
    for (int x = 0; x < row.cells; ++x) row.pixels()[x] = keys[x * step];
    std::fill_n(row.stamped(), row.cells, 0);
    for (int y = top; y < at_most(top + step, grid_.block_height); ++y) {
      read(grid_.line(n, plane, y + 1), (y + 1) % 2, row);
      for (Side side : {kHigh, kLow}) raise(line(2 * side), line(2 * side + 1), line(4 + side));
    }
    for (Side side : {kHigh, kLow}) row.top(side) = pool(line(4 + side), row.blocks(side));
  }

  void read(const float* values, int turn, Row row) {
    int32_t *high = line(turn), *low = line(2 + turn);
    int32_t highest = row.peak(kHigh), lowest = row.peak(kLow), least = 0;
    const int width = width_;
    for (int x = 0; x < width; ++x) {
      const int32_t key = key_of(values[x]), negated = seen_from(kLow, key);
      high[x] = key, low[x] = negated, least = at_most(least, key);
      highest = at_least(highest, key), lowest = at_least(lowest, negated);
    }
    high[width] = high[width - 1], low[width] = low[width - 1];
    row.peak(kHigh) = highest, row.peak(kLow) = lowest;
    if (least > kUnknown) return;
    for (int x = 0; x < width; ++x) row.fault() = at_least(row.fault(), fault_of(values[x]));
  }

  void raise(const int32_t* one, const int32_t* other, int32_t* tops) const {
    const int width = grid_.block_width;
    for (int x = 0; x < width; ++x) {
      const int32_t block = at_most(at_most(one[x], other[x]), at_most(one[x + 1], other[x + 1]));
      tops[x] = at_least(tops[x], block);
    }
  }

  // Gives each cell the top of its columns, which it overwrites, and returns the top of all.
  int32_t pool(int32_t* tops, int32_t* cells) const {
    const int width = width_, step = grid_.step, count = grid_.columns;
    for (int covered = 1; covered < step; covered *= 2) {
      const int shift = at_most(covered, step - covered);
      for (int x = 0; x < width - shift; ++x) tops[x] = at_least(tops[x], tops[x + shift]);
    }
    for (int x = 0; x < count; ++x) cells[x] = tops[x * step];
    int32_t top = kUnknown;
    for (int x = 0; x < count; ++x) top = at_least(top, cells[x]);
    return top;
  }

  const Grid& grid_;
  int width_;
  std::vector<int32_t> memory_;
};

struct OneThread {
  static constexpr int kGroups = 1, kLanes = 1;
  int* bins;

  int group() const { return 0; }
  int lane() const { return 0; }
  void wait() const {}
  void clear() const { std::fill_n(bins, kBins, 0); }
  void count(unsigned bin) const { ++bins[bin]; }
  int32_t most(int32_t value) const { return value; }
  template <typename T>
  T sum(T value) const {
    return value;
  }
};

struct FindLevels {
  const Grid& grid;
  const Rules& rules;
  const Planes& found;

  FindLevels(const Grid& g, const Rules& r, const Planes& f) : grid(g), rules(r), found(f) {}

  void operator()(int64_t n, int, int) const {
    int bins[kBins];
    Levels<OneThread>{grid, rules, {bins}, int(n)}(found);
  }
};

void run(const FrStages& args) {
  stretch(args, [&](const Grid& grid, const Rules& rules, const Planes& found) {
    const int64_t pairs = grid.first.samples, pixels = int64_t{grid.step} * grid.first.width;
    for_each_band<FillGrid>(args.context, {pairs * grid.planes, grid.rows, 4 * pixels}, grid);
    const int64_t cells = int64_t{grid.planes} * grid.rows * grid.columns;
    for_each_band<FindLevels>(args.context, {pairs, 1, cells}, grid, rules, found);
  });
}

}  // namespace
}  // namespace fr::stretch

const char* flowrecon_stretch(const FrStages* args, int size) {
  return fr::enter(args, size, fr::stretch::run);
}
