// Leaves two frames no fixed pattern in common. _kernels/mending/unshare.py gives the reasons.
#pragma once

#include "common/stages.h"

namespace fr::mending {

enum Pattern { kOfPixels, kOfColumns, kOfRows };

FR_INLINE bool has_pattern(const Planes& found, int frame, int pattern) {
  return found.plane(frame % found.samples, pattern)[0] > 0;
}

// The first row has the columns' means, and the second the rows'. The shorter repeats its last.
struct LineMeans {
  Planes images, found, means;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    if (!has_pattern(found, at.n, kOfColumns + at.y)) return;
    const int length = at.y ? images.width : images.height;
    for (int c = 0; c < images.channels; ++c) {
      V sum{}, pixel[1];
      for (int k = 0; k < length; ++k) {
        const Int<V> along = Int<V>{} + k, line = at.columns();
        footprint<1>(at, images, at.y ? along : line, at.y ? line : along)
            .read(images, c, 0, pixel);
        sum += pixel[0];
      }
      at.put(means, c, sum / float(length));
    }
  }
};

struct Unshare {
  static constexpr int kReach = 8;
  Planes images, found, means, out;
  float ranges, step;

  Reach reach() const { return {0, kReach}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const bool pixels = has_pattern(found, at.n, kOfPixels);
    const bool columns = has_pattern(found, at.n, kOfColumns);
    const bool rows = has_pattern(found, at.n, kOfRows);
    const auto kept = ((at.columns() + at.y + at.n / found.samples) & int(pixels)) == 0;
    for (int c = 0; c < images.channels; ++c) {
      V value = pixels ? rebuilt(at, c, kept) : at(images, c);
      if (columns) value -= fine<V>(kept, [&](int k) { return at(means, c, -at.y, k); });
      if (rows) {
        const float* row = means.row(at.n, c, 1);
        value -= fine<V>(kept, [&](int k) { return row[clamp(at.y + k, 0, means.width - 1)]; });
      }
      at.put(out, c, pixels || columns || rows ? clamp(value, V{}, broadcast<V>(1.0f)) : value);
    }
  }

 private:
  template <typename At, typename Mask, typename V = typename At::Value>
  FR_INLINE V rebuilt(const At& at, int c, Mask kept) const {
    V square[9], lows[3], highs[3];  // the three lowest and the three highest levels so far
    FR_UNROLL for (int j = 0; j < 3; ++j) lows[j] = broadcast<V>(INFINITY), highs[j] = -lows[j];
    FR_UNROLL for (int k = 0; k < 9; ++k) {
      const V p = square[k] = at(images, c, k / 3 - 1, k % 3 - 1);
      FR_UNROLL for (int j = 2; j >= 0; --j) {
        lows[j] = at_most(lows[j], j ? at_least(lows[j - 1], p) : p);
        highs[j] = at_least(highs[j], j ? at_most(highs[j - 1], p) : p);
      }
    }
    const V low = lows[2], high = highs[2];
    const V room = ranges * (high - low) + step, middle = 0.5f * (high + low);
    FR_UNROLL for (int k = 0; k < 9; ++k) {
      square[k] = (square[k] > high + room) | (square[k] < low - room) ? middle : square[k];
    }
    return kept ? square[4] : 0.25f * (square[1] + square[3] + square[5] + square[7]);
  }

  // The means of the lines less their wide blur, as the pixel holds them.
  template <typename V, typename Mask, typename Mean>
  static FR_INLINE V fine(Mask kept, Mean mean) {
    decltype(mean(0)) wide{};
    FR_NO_UNROLL for (int k = -kReach; k <= kReach; ++k) {
      wide += float(kReach + 1 - (k < 0 ? -k : k)) * mean(k);
    }
    wide *= 1.0f / ((kReach + 1) * (kReach + 1));
    const V blurred = V{} + 0.25f * (mean(-1) + 2 * mean(0) + mean(1));
    return (kept ? V{} + mean(0) : blurred) - wide;
  }
};

// in: the images, what was found. out: the images, the lines' means. reals: the stage's numbers.
inline void unshare(const FrStages& args) {
  const Planes images(args.in[0]), found(args.in[1]), out(args.out[0]), means(args.out[1]);
  const Unshare stage{images, found, means, out, float(args.reals[0]), float(args.reals[1])};
  run_stages(args, means, [&](auto& stages) { stages.add(LineMeans{images, found, means}); });
  run_stages(args, out, [&](auto& stages) { stages.add(stage); });
}

}  // namespace fr::mending
