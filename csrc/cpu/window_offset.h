// Finds the samples whose pixels lie so far outside the data's range that float32 loses their
// variances. Those are computed again in float64.
#pragma once

#include <atomic>
#include <vector>

#include "common/window.h"
#include "cpu/rows.h"

namespace fr {

// The threads glance at a few of the rows that they have in their caches anyway. Only a sample that
// raised a doubt is read in full.
class OffsetWatch {
 public:
  explicit OffsetWatch(const FrLoss& loss) : loss_(loss), doubted_(size_t(loss.x.size[0])) {}

  // Takes row y of the two signals.
  template <typename Measure>
  FR_INLINE void glance(const Measure& maths, int64_t n, int y, const float* s, const float* d) {
    if ((y - height_of(loss_.x) / 2) % kRowsApart != 0) return;
    const int width = width_of(loss_.x);
    Floats total{};
    for (int x = 0; x < width; x += kLanes<float>) {
      total += maths.remoteness(load(s + x), load(d + x));
    }
    // A NaN raises a doubt too, since it hides the rest of its row.
    const float limit = maths.far * float(ceil_div(width, kLanes<float>));
    if (!all(total <= limit)) doubted_[n].store(true, std::memory_order_relaxed);
  }

  template <typename Measure>
  bool has_offset(const Measure& maths, int64_t n) const {
    for (int64_t c = 0; doubted_[n] && c < loss_.x.size[1]; ++c) {
      if (lies_far(maths, n, c)) return true;
    }
    return false;
  }

 private:
  static constexpr int kRowsApart = 16;

  // On average, over the finite pixels that the mask leaves.
  template <typename Measure>
  FR_NO_INLINE bool lies_far(const Measure& maths, int64_t n, int64_t c) const {
    const int inset = maths.inset, width = width_of(loss_.x) - 2 * inset;
    const auto in_map = [&](FrTensor t) {
      t.data = static_cast<char*>(t.data) + element_size(t) * index_of(t, 0, 0, inset, inset);
      return t;
    };
    const FrTensor first = in_map(loss_.x), second = in_map(loss_.y);
    Reader<float> xs(first, width), ys(second, width), masks(loss_.mask, width, 1);
    double excess = 0;
    for (int y = 0; y < height_of(loss_.x) - 2 * inset; ++y) {
      const float *row_x = xs.row(n, c, y), *row_y = ys.row(n, c, y), *mask = masks.row(n, 0, y);
      Floats total{};
      for (int x = 0; x < width; x += kLanes<float>) {
        const auto signals = maths.signals(load(row_x + x), load(row_y + x));
        const Floats beyond = maths.remoteness(signals.at[0], signals.at[1]) - maths.far;
        total += (is_finite(beyond) & (load(mask + x) != 0)) ? beyond : Floats{};
      }
      excess += sum_lanes(total);
    }
    return excess > 0;
  }

  const FrLoss& loss_;
  std::vector<std::atomic<bool>> doubted_;
};

// The same call for sample n alone.
template <typename Args>
Args one_sample(Args args, int64_t n) {
  FrLoss& loss = args.loss;
  for (FrTensor* t : {&loss.x, &loss.y, &loss.mask, &loss.grad, &loss.map, &loss.total,
                      &loss.weight, &loss.grad_x, &loss.grad_y}) {
    if (t->data) t->data = static_cast<char*>(t->data) + element_size(*t) * index_of(*t, n, 0);
    t->size[0] = 1;
  }
  return args;
}

}  // namespace fr
