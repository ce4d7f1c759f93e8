// Resizing a row at a time: rows of the input are blended, and then the columns of the blend.
#pragma once

#include <vector>

#include "common/resize.h"
#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {

// The run of each column of the result, padded with zero weights to one even length.
template <typename T>
struct Columns {
  std::vector<int32_t> first;
  int length = 0;
  Rows<T> weights{0, 0};

  template <typename Axis>
  Columns(const Axis& axis, int width) : first(size_t(whole_vectors<T>(width))) {
    for (int x = 0; x < width; ++x) {
      first[x] = axis.first(x);
      length = at_least(length, ceil_div(axis.end(x) - first[x], 2) * 2);
    }
    weights = Rows<T>(length, width);
    for (int x = 0; x < width; ++x) {
      for (int k = first[x], end = axis.end(x); k < end; ++k) {
        weights[k - first[x]][x] = axis.weight(x, k);
      }
    }
  }
};

template <typename T, typename Axis>
class Resizer {
  using V = Vec<T>;

 public:
  Resizer(const FrResize& args, const Axis& rows, const Columns<T>& columns)
      : args_(args),
        rows_(rows),
        columns_(columns),
        width_(width_of(args.source)),
        source_{{args.source, width_}, {args.source, width_}},
        out_(args.out),
        blend_(1, int64_t{width_} + columns.length) {}

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / args_.out.size[1], c = plane % args_.out.size[1];
    for (int y = top; y < bottom; ++y) {
      blend_rows(n, c, y);
      const T *blend = blend_[0], *weights = columns_.weights[0];
      const int32_t* first = columns_.first.data();
      const int64_t pitch = columns_.weights.pitch();
      const int length = columns_.length;
      const int unread = rows_.end(y);
      const Ahead next(args_.out, n, c, y + 2),
          sources[] = {{args_.source, n, c, unread}, {args_.source, n, c, unread + 1}};
      out_.put(n, c, y, [&](int x) FR_LAMBDA {
        V sum{};
        for (int k = 0; k < length; k += 2) {
          V values[2];
          load_pairs(blend + k, first + x, values[0], values[1]);
          for (int i = 0; i < 2; ++i) {
            const V weight = load(weights + (k + i) * pitch + x);
            sum += weight * (weight == 0 ? V{} : values[i]);
          }
        }
        next.fetch(x);
        for (const Ahead& row : sources) row.fetch(first[x]), row.fetch(first[x + kLanes<T> / 2]);
        return sum;
      });
    }
  }

 private:
  void blend_rows(int64_t n, int64_t c, int y) {
    T* const blend = blend_[0];
    const T gain = resize_gain<T>(args_, c);
    bool started = false;
    for (int k = rows_.first(y), end = rows_.end(y); k < end; ++k) {
      const T weight = gain * rows_.weight(y, k);
      if (weight == 0) continue;
      // Two readers keep both rows of an enlargement, which the next result reads again.
      const T* row = source_[k % 2].row(n, c, k);
      for (int x = 0, width = width_; x < width; x += kLanes<T>) {
        store(blend + x, weight * load(row + x) + (started ? load(blend + x) : V{}));
      }
      started = true;
    }
    if (!started) blend_.fill(0, 0);
  }

  const FrResize& args_;
  Axis rows_;
  const Columns<T>& columns_;
  int width_;
  Reader<T> source_[2];
  Writer<T> out_;
  Rows<T> blend_;
};

// An Axis, made from the options, gives each result's run of the input and its weights.
template <template <typename> class Axis, typename Options>
void resize_separably(const FrResize& args, const Options& options) {
  const FrTensor &source = args.source, &out = args.out;
  const int64_t read_for_a_row = source.size[3] * (source.size[2] / out.size[2] + 1);
  const Extent extent{out.size[0] * out.size[1], height_of(out),
                      8 * out.size[3] + 4 * read_for_a_row};
  with_working_type(source, out, [&](auto zero) {
    using T = decltype(zero);
    const Axis<T> rows(options, 2);
    const Columns<T> columns(Axis<T>(options, 3), width_of(out));
    for_each_band<Resizer<T, Axis<T>>>(args.context, extent, args, rows, columns);
  });
}

}  // namespace fr
