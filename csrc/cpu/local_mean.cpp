// Sums along each row go into a ring, and each result adds up the ring's rows.
#include "common/local_mean.h"

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

// The mean divides by the window's pixels after it sums, and its adjoint before.
template <typename T>
class LocalMean {
  using V = Vec<T>;

 public:
  explicit LocalMean(const FrLocalMean& args)
      : source_(args.source),
        adjoint_(args.adjoint),
        radius_(int(args.radius)),
        height_(height_of(source_)),
        width_(width_of(source_)),
        reader_(source_, width_),
        writer_(args.out),
        gains_(2, width_),
        padded_(1, width_, radius_),
        ring_(kDepth, width_) {
    gains_.fill(0, 1), gains_.fill(1, 1);
    for (int x = 0; x < width_; ++x) {
      gains_[adjoint_ ? 0 : 1][x] = CutWindow(x, radius_, width_).share<T>();
    }
  }

  void operator()(int64_t plane, int top, int bottom) {
    const int64_t n = plane / source_.size[1], c = plane % source_.size[1];
    int next = at_least(top - radius_, 0);
    for (int y = top; y < bottom; ++y) {
      const CutWindow rows(y, radius_, height_);
      for (; next < rows.end; ++next) sum_along(reader_.row(n, c, next), next);
      const T gain = adjoint_ ? 1 : rows.share<T>();
      writer_.put(n, c, y, [&](int x) FR_LAMBDA {
        V sum = load(ring_[rows.first & (kDepth - 1)] + x);
        for (int i = rows.first + 1; i < rows.end; ++i) sum += load(ring_[i & (kDepth - 1)] + x);
        return sum * (load(gains_[1] + x) * gain);
      });
    }
  }

 private:
  static constexpr int kDepth = 32;  // a power of two that holds the widest window

  FR_INLINE void sum_along(const T* row, int y) {
    const T gain = adjoint_ ? CutWindow(y, radius_, height_).share<T>() : 1;
    T *padded = padded_[0], *sums = ring_[y & (kDepth - 1)];
    for (int x = 0; x < width_; x += kLanes<T>) {
      store(padded + x, load(row + x) * (load(gains_[0] + x) * gain));
    }
    for (int x = 0; x < width_; x += kLanes<T>) {
      V sum = load(padded + x);
      for (int k = 1; k <= radius_; ++k) sum += load(padded + x - k) + load(padded + x + k);
      store(sums + x, sum);
    }
  }

  const FrTensor& source_;
  bool adjoint_;
  int radius_, height_, width_;
  Reader<T> reader_;
  Writer<T> writer_;
  Rows<T> gains_, padded_, ring_;  // the columns' gains before the sums, and after them
};

void local_mean(const FrLocalMean& args) {
  const FrTensor& source = args.source;
  const Extent extent{source.size[0] * source.size[1], height_of(source),
                      (4 * args.radius + 2) * source.size[3], int(args.radius)};
  with_working_type(source, args.out, [&](auto zero) {
    for_each_band<LocalMean<decltype(zero)>>(args.context, extent, args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_local_mean(const FrLocalMean* args, int size) {
  return fr::enter(args, size, fr::local_mean);
}
