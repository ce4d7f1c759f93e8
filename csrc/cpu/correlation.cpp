// The cost volume, a row at a time, over a ring of padded rows that stays in the cache.
#include "common/correlation.h"

#include <vector>

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

// As many independent sums as keep the multipliers busy and still fit in the registers.
constexpr int kShiftsAtOnce = 9, kChannelsAtOnce = 8, kMiddle = kShiftsAtOnce / 2;

// The rows of a feature map that the patch can reach, all channels of each together.
template <typename T>
class Neighbourhood {
 public:
  const PatchAxis vertical, horizontal;

  Neighbourhood(const FrCorrelation& args, const FrTensor& features)
      : vertical(args, 0),
        horizontal(args, 1),
        features_(features),
        channels_(ceil_div<int64_t>(features.size[1], kChannelsAtOnce) * kChannelsAtOnce),
        depth_(at_most(2 * vertical.reach() + 1, height_of(features))),
        margin_(at_most(horizontal.reach(), whole_vectors<T>(width_of(features)))),
        rows_(depth_ * channels_, width_of(features), margin_) {}

  void start(int64_t n, int y) { n_ = n, next_ = at_least(y - vertical.reach(), 0); }

  void advance(int y) {
    for (; next_ < at_most(y + vertical.reach() + 1, height_of(features_)); ++next_) {
      for (int64_t c = 0; c < features_.size[1]; ++c) {
        T* to = rows_[next_ % depth_ * channels_ + c];
        read_row(features_, index_of(features_, n_, c, next_), width_of(features_), to);
      }
    }
  }

  bool has(int y) const { return y >= 0 && y < height_of(features_); }
  const T* row(int y) const { return rows_[y % depth_ * channels_]; }
  int64_t pitch() const { return rows_.pitch(); }
  int margin() const { return margin_; }
  // Whether the patch is PWC-Net's nine columns side by side, whose shifts are constants.
  bool dense() const {
    return horizontal.count == kShiftsAtOnce && horizontal.step == 1 && margin_ == kMiddle;
  }
  // A shift beyond the margin reads only zeros, and so does one to its end.
  int shift(int column) const { return clamp(horizontal.shift(column), -margin_, margin_); }

 private:
  const FrTensor& features_;
  int64_t channels_;
  int depth_, margin_;
  Rows<T> rows_;
  int64_t n_ = 0;
  int next_ = 0;
};

template <typename T>
class Forward {
  using V = Vec<T>;

 public:
  explicit Forward(const FrCorrelation& args)
      : pair_(args.pair),
        scale_(correlation_scale<T>(args)),
        width_(width_of(pair_.x)),
        b_(args, pair_.y),
        a_(pair_.x.size[1], width_),
        scores_(kShiftsAtOnce, width_) {}

  void operator()(int64_t n, int top, int bottom) {
    const int columns = b_.horizontal.count;
    b_.start(n, top);
    for (int y = top; y < bottom; ++y) {
      b_.advance(y);
      for (int64_t c = 0; c < pair_.x.size[1]; ++c) {
        read_row(pair_.x, index_of(pair_.x, n, c, y), width_, a_[c]);
      }
      for (int i = 0; i < b_.vertical.count; ++i) {
        for (int j = 0; j < columns;) {
          const int other = y + b_.vertical.shift(i), left = columns - j;
          const int done = b_.dense() ? score<kShiftsAtOnce, true>(other, j)
                           : left > 5 ? score<kShiftsAtOnce>(other, j)
                           : left > 3 ? score<5>(other, j)
                                      : score<3>(other, j);
          for (int k = 0; k < done; ++k, ++j) {
            write_row(pair_.out, index_of(pair_.out, n, int64_t{i} * columns + j, y), scores_[k]);
          }
        }
      }
    }
  }

 private:
  // Scores the row against row y of b, from this column of the patch on. Returns how many it did.
  template <int kCount, bool kDense = false>
  int score(int y, int column) {
    const int count = at_most(kCount, b_.horizontal.count - column);
    if (!b_.has(y)) {
      for (int k = 0; k < count; ++k) scores_.fill(k, 0);
      return count;
    }
    int64_t shifts[kCount];
    for (int k = 0; k < kCount; ++k) shifts[k] = b_.shift(column + at_most(k, count - 1));
    const int64_t channels = pair_.x.size[1], a_pitch = a_.pitch(), b_pitch = b_.pitch();
    for (int x = 0; x < width_; x += kLanes<T>) {
      const T *a = a_[0] + x, *b = b_.row(y) + x;
      V sums[kCount] = {};
      for (int64_t c = 0; c < channels; ++c, a += a_pitch, b += b_pitch) {
#pragma GCC unroll 9
        for (int k = 0; k < kCount; ++k)
          sums[k] += load(a) * (kDense ? load_near(b, k - kMiddle) : load(b + shifts[k]));
      }
      for (int k = 0; k < kCount; ++k) store(scores_[k] + x, sums[k] * scale_);
    }
    return count;
  }

  const FrPair& pair_;
  T scale_;
  int width_;
  Neighbourhood<T> b_;
  Rows<T> a_, scores_;
};

// The gradient of one input is the other input's neighbourhood, weighted by the volume's
// gradient. For the second input every displacement is reversed, and the weights move with it.
template <typename T>
class Backward {
  using V = Vec<T>;

 public:
  Backward(const FrCorrelation& args, bool second)
      : grad_(args.pair.grad),
        out_(second ? args.pair.grad_y : args.pair.grad_x),
        second_(second),
        scale_(correlation_scale<T>(args)),
        width_(width_of(out_)),
        other_(args, second ? args.pair.x : args.pair.y),
        weights_(grad_.size[1], width_, second ? other_.margin() : 0),
        sums_(kChannelsAtOnce, width_) {}

  void operator()(int64_t n, int top, int bottom) {
    other_.start(n, top);
    for (int y = top; y < bottom; ++y) {
      other_.advance(y);
      list_terms(n, y);
      for (int64_t c = 0; c < out_.size[1]; c += kChannelsAtOnce) {
        other_.dense() ? add_terms<kShiftsAtOnce>(c) : add_terms<1>(c);
        for (int k = 0; k < at_most<int64_t>(kChannelsAtOnce, out_.size[1] - c); ++k) {
          write_row(out_, index_of(out_, n, c + k, y), sums_[k]);
        }
      }
    }
  }

 private:
  struct Term {
    const T *weight, *features;
  };

  void list_terms(int64_t n, int y) {
    const int sign = second_ ? -1 : 1, columns = other_.horizontal.count;
    terms_.clear();
    for (int i = 0; i < other_.vertical.count; ++i) {
      const int source = y + sign * other_.vertical.shift(i);
      if (!other_.has(source)) continue;
      for (int from_left = 0; from_left < columns; ++from_left) {
        const int j = second_ ? columns - 1 - from_left : from_left;
        const int64_t d = int64_t{i} * columns + j;
        const int shift = sign * other_.shift(j);
        read_row(grad_, index_of(grad_, n, d, second_ ? source : y), width_, weights_[d]);
        terms_.push_back({weights_[d] + (second_ ? shift : 0), other_.row(source) + shift});
      }
    }
  }

  // Each kGroup terms in a row read the features one pixel apart.
  template <int kGroup>
  void add_terms(int64_t channel) {
    const int64_t pitch = other_.pitch();
    for (int x = 0; x < width_; x += kLanes<T>) {
      V sums[kChannelsAtOnce] = {};
      for (size_t first = 0; first < terms_.size(); first += kGroup) {
        const T* middle = terms_[first + kGroup / 2].features + channel * pitch + x;
#pragma GCC unroll 9
        for (int i = 0; i < kGroup; ++i) {
          const V weight = load(terms_[first + i].weight + x);
#pragma GCC unroll 8
          for (int k = 0; k < kChannelsAtOnce; ++k)
            sums[k] += weight * load_near(middle + k * pitch, i - kGroup / 2);
        }
      }
      for (int k = 0; k < kChannelsAtOnce; ++k) store(sums_[k] + x, sums[k] * scale_);
    }
  }

  const FrTensor &grad_, &out_;
  bool second_;
  T scale_;
  int width_;
  Neighbourhood<T> other_;
  Rows<T> weights_, sums_;
  std::vector<Term> terms_;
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
