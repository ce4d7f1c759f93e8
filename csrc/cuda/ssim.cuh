// SSIM's blurs, for a block that takes a batch of rows of 128 columns.
//
// A thread blurs its own column in registers. Then the batch turns in shared memory, and the thread
// blurs a run of one row. So a value is read once or twice for each blur, and not once for each
// tap.
#pragma once

#include "common/ssim.h"
#include "cuda/line.cuh"

namespace fr {

// Serves the windows that reach kReach pixels or one less; in float64, all that reach no further.
template <typename T, int kReach>
class SsimBatch {
 public:
  static constexpr int kColumns = kWarp * kWarps, kRun = 32 / sizeof(T);
  // A column of the batch, with the rows that its blur reads above and below.
  static constexpr int kTall = kRun + 2 * kReach;
  using Values = Run<T, kRun>;
  using Tall = Run<T, kTall>;

  // A margin on either side, and one vector more, which spreads two rows over all the banks.
  static constexpr int kVector = 16 / sizeof(T), kMargin = 8;
  struct alignas(16) Plane {
    T rows[kRun][kColumns + 2 * kMargin + kVector];
  };

  // Only columns that lie kReach from the block's sides come out right from each blur along rows.
  // The others hold anything, and are never used for one of those.
  FR_DEVICE SsimBatch(const Ssim<T>& maths, Plane* planes) : maths_(maths), planes_(planes) {}

  // A block barrier belongs between access by columns and by rows. A row belongs to one warp.
  FR_DEVICE void put_column(int plane, const Values& values) const {
    FR_UNROLL for (int k = 0; k < kRun; ++k) {
      planes_[plane].rows[k][kMargin + thread_index()] = values[k];
    }
  }

  FR_DEVICE Values column(int plane) const {
    return run_of<kRun>([&](int k) { return planes_[plane].rows[k][kMargin + thread_index()]; });
  }

  FR_DEVICE void put_row(int plane, const Values& values) const {
    FR_UNROLL for (int i = 0; i < kRun / kVector; ++i) {
      Vector vector;
      FR_UNROLL for (int k = 0; k < kVector; ++k) vector.at[k] = values[i * kVector + k];
      own_row(plane)[i] = vector;
    }
  }

  // The thread's run, and kExtra vectors more on either side.
  template <int kExtra = 0>
  FR_DEVICE auto row(int plane) const {
    Run<T, kRun + 2 * kExtra * kVector> values;
    FR_UNROLL for (int i = 0; i < kRun / kVector + 2 * kExtra; ++i) {
      const Vector vector = own_row(plane)[i - kExtra];
      FR_UNROLL for (int k = 0; k < kVector; ++k) values[i * kVector + k] = vector.at[k];
    }
    return values;
  }

  FR_DEVICE Values blurred_row(int plane) const {
    return blur(row<(kReach + kVector - 1) / kVector>(plane));
  }

  // Of the values in the middle.
  template <int N>
  FR_DEVICE Values blur(const Run<T, N>& in) const {
    constexpr int kFirst = (N - kRun) / 2;
    Values sums = run_of<kRun>([&](int i) { return maths_.taps[0] * in[kFirst + i]; });
    FR_UNROLL for (int k = 1; k <= kReach; ++k) {
      // A tap of 0 would spread a NaN.
      if ((k == kReach || sizeof(T) == 8) && k > maths_.radius) break;
      FR_UNROLL for (int i = 0; i < kRun; ++i) {
        sums[i] += maths_.taps[k] * (in[kFirst + i - k] + in[kFirst + i + k]);
      }
    }
    return sums;
  }

  // Takes a column of s - centre and of d, through the first four planes and a barrier, to the
  // moments of the thread's run of a row.
  FR_DEVICE Run<Maps<T>, kRun> moments(const Tall& s, const Tall& d) const {
    put_column(0, blur(s)), put_column(2, blur(squares(s)));
    put_column(1, blur(d)), put_column(3, blur(squares(d)));
    __syncthreads();
    const auto maps = run_of<4>([&](int m) { return blurred_row(m); });
    return run_of<kRun>(
        [&](int k) { return Maps<T>{{maps[0][k], maps[1][k], maps[2][k], maps[3][k]}}; });
  }

 private:
  struct alignas(16) Vector {
    T at[kVector];
  };

  static FR_DEVICE Tall squares(const Tall& in) {
    return run_of<kTall>([&](int k) { return Math<T>::product(in[k], in[k]); });
  }

  FR_DEVICE Vector* own_row(int plane) const {
    constexpr int kRowsOfWarp = kRun / kWarps;
    T* const start = planes_[plane].rows[thread_y() * kRowsOfWarp + thread_x() % kRowsOfWarp];
    return reinterpret_cast<Vector*>(start + kMargin + thread_x() / kRowsOfWarp * kRun);
  }

  const Ssim<T>& maths_;
  Plane* planes_;
};

}  // namespace fr
