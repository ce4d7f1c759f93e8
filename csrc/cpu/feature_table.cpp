// A thread turns a row of a map into rows of the table, or back, a square of vectors at a time.
#include "common/lookup.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/shuffles.h"

namespace fr {
namespace {

template <typename T>
T* table_row(const FrTensor& table, int64_t n, int64_t row) {
  return data_of<T>(table) + (n * table.size[1] + row) * table.size[2];
}

// Even planes are samples of a, and odd ones of b.
template <typename T>
class Turner {
 public:
  explicit Turner(const FrFeatureTable& args)
      : args_(args),
        height_(height_of(args.a)),
        width_(width_of(args.a)),
        pitch_(args.table.size[2]),
        lines_(kLanes<T>, width_) {}

  void operator()(int64_t plane, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      for (int64_t c = 0; c < pitch_; c += kLanes<T>) {
        args_.adjoint ? from_table(plane / 2, plane % 2, c, y)
                      : to_table(plane / 2, plane % 2, c, y);
      }
    }
  }

 private:
  void to_table(int64_t n, bool second, int64_t c, int y) const {
    const FrTensor& map = second ? args_.b : args_.a;
    for (int i = 0; i < kLanes<T>; ++i) {
      c + i < map.size[1] ? read_row(map, index_of(map, n, c + i, y), width_, lines_[i])
                          : lines_.fill(i, 0);
    }
    const T scale = second ? 1 : feature_scale<T>(args_);
    T* const to = table_row<T>(args_.table, n, (int64_t{second} * height_ + y) * width_) + c;
    for (int x = 0; x < width_; x += kLanes<T>) {
      Vec<T> square[kLanes<T>];
      for (int i = 0; i < kLanes<T>; ++i) square[i] = scale * load(lines_[i] + x);
      transpose<T>(square);
      for (int i = 0; i < at_most(kLanes<T>, width_ - x); ++i) {
        store(to + (x + i) * pitch_, square[i]);
      }
    }
  }

  void from_table(int64_t n, bool second, int64_t c, int y) const {
    const FrTensor& map = second ? args_.b : args_.a;
    const T* const table = table_row<T>(args_.table, n, 0) + c;
    for (int x = 0; x < width_; x += kLanes<T>) {
      Vec<T> square[kLanes<T>] = {};
      Level level(height_, width_, 0);
      if (!second) level.first_row = 0;
      T share = second ? 1 : feature_scale<T>(args_);
      for (int l = 0; l < (second ? args_.levels : 1) && y >> l < level.height; ++l) {
        for (int i = 0; i < at_most(kLanes<T>, (level.width << l) - x); ++i) {
          square[i] += share * load(table + level.row(y >> l, (x + i) >> l) * pitch_);
        }
        level = level.next(), share /= 4;
      }
      transpose<T>(square);
      for (int i = 0; i < kLanes<T>; ++i) store(lines_[i] + x, square[i]);
    }
    for (int i = 0; i < kLanes<T> && c + i < map.size[1]; ++i) {
      write_row(map, index_of(map, n, c + i, y), lines_[i]);
    }
  }

  const FrFeatureTable& args_;
  int height_, width_;
  int64_t pitch_;
  Rows<T> lines_;
};

// Makes the level after `fine`.
template <typename T>
struct Pooler {
  const FrTensor& table;
  const Level& fine;

  Pooler(const FrTensor& t, const Level& level) : table(t), fine(level) {}

  void operator()(int64_t n, int top, int bottom) const {
    const Level coarse = fine.next();
    const int64_t pitch = table.size[2];
    for (int y = top; y < bottom; ++y) {
      for (int x = 0; x < coarse.width; ++x) {
        const T* const upper = table_row<T>(table, n, fine.row(2 * y, 2 * x));
        const T* const lower = upper + fine.width * pitch;
        T* const to = table_row<T>(table, n, coarse.row(y, x));
        for (int64_t c = 0; c < pitch; c += kLanes<T>) {
          const Vec<T> left = load(upper + c) + load(lower + c);
          store(to + c, (left + (load(upper + pitch + c) + load(lower + pitch + c))) / 4);
        }
      }
    }
  }
};

void feature_table(const FrFeatureTable& args) {
  with_working_type(args.table, args.table, [&](auto zero) {
    using T = decltype(zero);
    const int64_t batch = args.a.size[0], pitch = args.table.size[2];
    Level level(height_of(args.a), width_of(args.a), 0);
    for_each_band<Turner<T>>(args.context, {2 * batch, level.height, 4 * level.width * pitch},
                             args);
    for (int l = 1; l < args.levels && !args.adjoint && !level.next().frame().is_empty(); ++l) {
      const Extent extent{batch, level.height / 2, 2 * level.width * pitch};
      for_each_band<Pooler<T>>(args.context, extent, args.table, level);
      level = level.next();
    }
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_feature_table(const FrFeatureTable* args, int size) {
  return fr::enter(args, size, fr::feature_table);
}
