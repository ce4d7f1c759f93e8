// Runs a chain of stages down a band of rows. Each stage follows a few rows behind the one before,
// so that what lies between them stays in the cache. A band also computes the rows around it that
// it needs, which makes the result the same for any number of threads.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/stages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace fr {

constexpr int kPixels = kLanes<float>;

// A footprint for each lane.
template <int K>
struct Footprints {
  // A run is the usual case in a smooth flow: neighbouring lanes read neighbouring pixels.
  enum { kRun, kInside, kAtBorder } kind;
  int n;
  Ints left, top;
  int32_t offsets[kPixels];

  FR_INLINE Footprints(int sample, const Planes& p, Ints x, Ints y) : n(sample), left(x), top(y) {
    const auto inside = (x >= 0) & (x <= p.width - K) & (y >= 0) & (y <= p.height - K);
    const Ints first = inside ? x + (inside ? y : Ints{}) * p.width : Ints{};
    memcpy(offsets, &first, sizeof offsets);
    const bool run = all(first - lane_indices<Floats>() == first[0]);
    kind = !all(inside) ? kAtBorder : run ? kRun : kInside;
  }

  FR_INLINE void read(const Planes& p, int c, int j, Floats (&to)[K]) const {
    const float* plane = p.plane(n, c);
    if (kind == kRun) {
      for (int k = 0; k < K; ++k) to[k] = load(plane + j * p.width + offsets[0] + k);
    } else if (kind == kInside) {
      read_inside(plane + j * p.width, offsets, to);
    } else {
      read_at_border(plane, p.height, p.width, left, top + j, to);
    }
  }

 private:
  static FR_INLINE void read_inside(const float* base, const int32_t* at, Floats (&to)[K]) {
    int k = 0;
    for (Floats four[4]; k + 4 <= K; k += 4) {
      load_fours(base + k, at, four);
      for (int i = 0; i < 4; ++i) to[k + i] = four[i];
    }
    if constexpr (K % 4 >= 2) load_pairs(base + k, at, to[k], to[k + 1]);
    if constexpr (K % 2) to[K - 1] = by_lane<Floats>([&](int i) { return base[at[i] + K - 1]; });
  }

  // Reads the nearest K pixels that lie inside, and then picks among them.
  static FR_NO_INLINE void read_nearest(const float* plane, int height, int width, Ints x, Ints y,
                                        Floats (&to)[K]) {
    const Ints rows = clamp(y, Ints{}, Ints{} + (height - 1)) * width;
    if (width < K) {
      for (int k = 0; k < K; ++k) {
        const Ints at = rows + clamp(x + k, Ints{}, Ints{} + (width - 1));
        to[k] = by_lane<Floats>([&](int i) { return plane[at[i]]; });
      }
      return;
    }
    const Ints start = clamp(x, Ints{}, Ints{} + (width - K)), first = rows + start;
    int32_t at[kPixels];
    memcpy(at, &first, sizeof at);
    Floats inside[K];
    read_inside(plane, at, inside);
    for (int k = 0; k < K; ++k) {
      Floats tap = inside[0];
      for (int i = 1; i < K; ++i) tap = x - start >= i - k ? inside[i] : tap;
      to[k] = tap;
    }
  }

  // Through a copy, so that the usual cases keep their taps in registers.
  static FR_INLINE void read_at_border(const float* plane, int height, int width, Ints x, Ints y,
                                       Floats (&to)[K]) {
    Floats taps[K];
    read_nearest(plane, height, width, x, y, taps);
    for (int k = 0; k < K; ++k) to[k] = taps[k];
  }
};

// The view of a vector of pixels. kInner promises that no read crosses the end of a row. The last
// vector of a row overlaps the one before it, and leaves its first `done` lanes as they are.
template <bool kInner>
struct PixelVector {
  using Value = Floats;
  template <int K>
  using Footprint = Footprints<K>;
  int n, y, x, done = 0;

  FR_INLINE Floats operator()(const Planes& p, int c = 0, int dy = 0, int dx = 0) const {
    const float* row = p.row(n, c, y + dy);
    if (kInner || dx == 0) return load(row + x + dx);
    const int start = clamp(x + dx, 0, p.width - kPixels);
    const Ints wanted = clamp(columns() + dx, Ints{}, Ints{} + (p.width - 1));
    return permute(load(row + start), wanted - start);
  }

  FR_INLINE void put(const Planes& p, int c, Floats values) const {
    float* to = p.row(n, c, y) + x;
    store(to, kInner || !done ? values : lane_indices<Floats>() < done ? load(to) : values);
  }

  FR_INLINE Ints columns() const { return lane_indices<Floats>() + x; }
  FR_INLINE Ints rows() const { return Ints{} + y; }
  static FR_INLINE bool any(Ints condition) { return !all(~condition); }
  static FR_INLINE Floats real(Ints whole) { return __builtin_convertvector(whole, Floats); }

 private:
  static FR_INLINE Floats permute(Floats v, Ints lanes) {
#ifdef __clang__
    return by_lane<Floats>([&](int i) { return v[lanes[i]]; });
#else
    return __builtin_shuffle(v, lanes);
#endif
  }
};

// Few frames are narrower than a vector. Marked as cold, this takes little time to compile.
template <typename Stage>
FR_NO_INLINE __attribute__((cold)) void run_narrow_row(const Stage& stage, int n, int y,
                                                       int width) {
  for (int x = 0; x < width; ++x) stage(OnePixel{n, y, x});
}

template <typename Stage>
FR_NO_INLINE void run_row(const Stage& given, int n, int y, int width) {
  if (width < kPixels) return run_narrow_row(given, n, y, width);
  const Stage stage = given;  // a copy, which the stores cannot change
  const int reach = stage.reach().columns, last = width - kPixels;
  for (int x = 0; x < width; x += kPixels) {
    if (x >= reach) {
      for (; x <= last - reach; x += kPixels) stage(PixelVector<true>{n, y, x});
    }
    if (x < width) stage(PixelVector<false>{n, y, at_most(x, last), at_least(x - last, 0)});
  }
}

// What a chain needs, found by calling it with stages that do nothing.
struct Survey {
  int channels = 0, count = 0;
  int halo = 0;            // the rows that a band needs beyond its own
  int lag = 0, reach = 0;  // the rows by which the last stage follows the first, and its reach

  Planes scratch(int wanted) {
    static float nowhere;
    Planes planes;
    planes.data = &nowhere, planes.channels = wanted, channels += wanted;
    return planes;
  }

  // A stage must wait for the rows that it reads, and spare those that the one before still reads.
  template <typename Stage>
  void add(const Stage& stage) {
    const int rows = stage.reach().rows;
    lag += at_least(rows, reach), reach = rows, halo += rows, ++count;
  }
};

// One thread's run of a chain, with its own scratch.
class Sweep {
 public:
  template <typename Chain>
  Sweep(const Planes& frame, const Survey& whole, Chain& chain) : ring_(frame), halo_(whole.halo) {
    int rows = 1;
    while (rows < at_most(whole.lag + whole.reach + 1, frame.height)) rows *= 2;
    // An odd number of cache lines keeps the rows of a wide frame from sharing cache sets.
    constexpr int kLine = 16;
    ring_.channel_stride = (ceil_div(frame.width, kLine) | 1) * kLine;
    ring_.row_stride = ring_.channel_stride * (whole.channels | 1);
    ring_.sample_stride = 0, ring_.ring_mask = rows - 1, ring_.shift = 0;
    memory_.reset(new float[size_t(ring_.row_stride * at_most(rows, frame.height) + kLine)]);
    ring_.data = memory_.get() + -(reinterpret_cast<uintptr_t>(memory_.get()) / 4) % kLine;
    chain(*this);
  }

  Planes scratch(int channels) {
    so_far_.channels += channels;
    return ring_.slice(so_far_.channels - channels, channels);
  }

  template <typename Stage>
  void add(const Stage& stage) {
    so_far_.add(stage);
    const auto row = [stage, width = ring_.width](int n, int y) { run_row(stage, n, y, width); };
    stages_.push_back({row, so_far_.lag, halo_ - so_far_.halo});
  }

  void operator()(int64_t n, int top, int bottom) const {
    for (int lead = at_least(top - halo_, 0); lead < bottom + so_far_.lag; ++lead) {
      for (const auto& [row, lag, halo] : stages_) {
        const int y = lead - lag;
        if (y >= at_least(top - halo, 0) && y < at_most(bottom + halo, ring_.height)) {
          row(int(n), y);
        }
      }
    }
  }

 private:
  struct Entry {
    std::function<void(int, int)> row;
    int lag, halo;
  };

  Planes ring_;
  int halo_;
  Survey so_far_;
  std::unique_ptr<float[]> memory_;
  std::vector<Entry> stages_;
};

template <typename Chain>
void run_stages(const FrStages& args, const Planes& frame, Chain chain, int64_t cost) {
  Survey survey;
  chain(survey);
  const Extent extent{frame.samples, frame.height, cost * survey.count * frame.width, survey.halo};
  for_each_band<Sweep>(args.context, extent, frame, survey, chain);
}

}  // namespace fr
