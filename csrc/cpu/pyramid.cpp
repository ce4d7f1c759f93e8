// A thread takes a few rows of a frame to every level, while they are in its cache.
#include "common/pyramid.h"

#include <vector>

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

template <typename T>
class Shrinker {
 public:
  // A row of the extent is `rows` rows of the source.
  Shrinker(const FrPyramid& args, int rows)
      : args_(args),
        rows_(rows),
        width_(width_of(args.source)),
        source_(args.source, width_),
        blend_(1, width_ + int64_t{rows} * kLanes<T>) {
    for (int i = 0; i < count_levels(args); ++i)
      levels_.emplace_back(args, i), out_.emplace_back(args.out[i]);
  }

  void operator()(int64_t frame, int top, int bottom) {
    for (int band = top; band < bottom; ++band) {
      for (size_t i = 0; i < levels_.size(); ++i) {
        const int count = rows_ / levels_[i].stride;
        for (int64_t c = 0; c < levels_[i].channels; ++c) {
          for (int y = band * count; y < (band + 1) * count; ++y) {
            put_row(levels_[i], out_[i], frame / args_.length, frame % args_.length, c, y);
          }
        }
      }
    }
  }

 private:
  void put_row(const PyramidLevel<T>& level, Writer<T>& out, int64_t n, int64_t t, int64_t c,
               int y) {
    T* const to = out.begin(n, level.plane(t, c), y);
    T* const blend = level.stride == 1 ? to : blend_[0];
    for (int64_t part = 0; part < level.parts; ++part) {
      const T weight = level.weight(part);
      for (int k = 0; k < level.taps; ++k) {
        const int64_t plane = level.source_plane(t, c, part);
        const int row = y * level.stride + level.first_tap + k;
        const T* from = source_.row(n, plane, row);
        const Ahead next(args_.source, n, plane, row + at_least(rows_, 2));
        for (int x = 0, width = width_; x < width; x += kLanes<T>) {
          store(blend + x, weight * load(from + x) + (part || k ? load(blend + x) : Vec<T>{}));
          next.fetch(x);
        }
      }
    }
    if (level.stride > 1) add_columns(level, blend + level.first_tap, to);
    out.commit();
  }

  // Taps come in pairs. The blend has room for the lanes past the end of the row.
  void add_columns(const PyramidLevel<T>& level, const T* from, T* to) const {
    int32_t starts[kLanes<T>];
    for (int i = 0; i < kLanes<T>; ++i) starts[i] = i * level.stride;
    for (int x = 0; x < width_ / level.stride; x += kLanes<T>) {
      Vec<T> sum{}, left, right;
      for (int k = 0; k < level.taps; k += 2) {
        load_pairs(from + x * level.stride + k, starts, left, right);
        sum += left + right;
      }
      store(to + x, sum);
    }
  }

  const FrPyramid& args_;
  int rows_, width_;
  Reader<T> source_;
  Rows<T> blend_;
  std::vector<PyramidLevel<T>> levels_;
  std::vector<Writer<T>> out_;
};

void pyramid(const FrPyramid& args) {
  const FrTensor& source = args.source;
  int rows = 1;
  for (int i = 0; i < count_levels(args); ++i) rows = at_least(rows, int(args.levels[i].stride));
  const int64_t cost = 2 * rows * source.size[3] * source.size[1] / args.length;
  const Extent extent{source.size[0] * args.length, height_of(source) / rows, cost};
  with_working_type(source, source, [&](auto zero) {
    for_each_band<Shrinker<decltype(zero)>>(args.context, extent, args, rows);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_pyramid(const FrPyramid* args, int size) {
  return fr::enter(args, size, fr::pyramid);
}
