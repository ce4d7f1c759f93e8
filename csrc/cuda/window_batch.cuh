// The blurs of SSIM and NCC, for a block that takes a batch of rows of 128 columns.
//
// A thread blurs its own column in registers. Then the batch turns in shared memory, and the thread
// blurs a run of one row. So a value is read once or twice for each blur, and not once for each
// tap.
#pragma once

#include "common/window.h"
#include "cuda/line.cuh"

namespace fr {

// Serves the windows that reach kReach pixels or one less; in float64, all that reach no further.
template <template <typename> class Measure, typename T, int kReach>
class WindowBatch {
 public:
  static constexpr int kColumns = kWarp * kWarps, kRun = 32 / sizeof(T);
  // A column of the batch, with the rows that its blur reads above and below.
  static constexpr int kTall = kRun + 2 * kReach;
  static constexpr int kMoments = Measure<T>::kMoments;
  using Moments = Maps<T, kMoments>;
  using Values = Run<T, kRun>;
  using Tall = Run<T, kTall>;

  // A margin on either side, and one vector more, which spreads two rows over all the banks.
  static constexpr int kVector = 16 / sizeof(T), kMargin = 8;
  struct alignas(16) Plane {
    T rows[kRun][kColumns + 2 * kMargin + kVector];
  };

  // Only columns that lie kReach from the block's sides come out right from each blur along rows.
  // The others hold anything, and are never used for one of those.
  FR_DEVICE WindowBatch(const Measure<T>& maths, Plane* planes) : maths_(maths), planes_(planes) {}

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
    Values sums = run_of<kRun>([&](int i) { return tap(0) * in[kFirst + i]; });
    FR_UNROLL for (int k = 1; k <= kReach; ++k) {
      // A tap of 0 would spread a NaN.
      if ((k == kReach || sizeof(T) == 8) && k > maths_.radius) break;
      FR_UNROLL for (int i = 0; i < kRun; ++i) {
        sums[i] += tap(k) * (in[kFirst + i - k] + in[kFirst + i + k]);
      }
    }
    return sums;
  }

  // Takes a column of each signal, through a plane for each moment and a barrier, to the
  // moments of the thread's run of a row.
  FR_DEVICE Run<Moments, kRun> moments(const Tall& s, const Tall& d) const {
    put_column(0, blur(s)), put_column(2, blur(products(s, s)));
    put_column(1, blur(d)), put_column(3, blur(products(d, d)));
    if constexpr (kMoments == 5) put_column(4, blur(products(s, d)));
    __syncthreads();
    const auto maps = run_of<kMoments>([&](int m) { return blurred_row(m); });
    return run_of<kRun>([&](int k) {
      Moments found;
      FR_UNROLL for (int m = 0; m < kMoments; ++m) found.at[m] = maps[m][k];
      return found;
    });
  }

 private:
  struct alignas(16) Vector {
    T at[kVector];
  };

  FR_DEVICE T tap([[maybe_unused]] int k) const {
    if constexpr (Measure<T>::kBox) {
      return 1;
    } else {
      return maths_.taps[k];
    }
  }

  static FR_DEVICE Tall products(const Tall& a, const Tall& b) {
    return run_of<kTall>([&](int k) { return Math<T>::product(a[k], b[k]); });
  }

  FR_DEVICE Vector* own_row(int plane) const {
    constexpr int kRowsOfWarp = kRun / kWarps;
    T* const start = planes_[plane].rows[thread_y() * kRowsOfWarp + thread_x() % kRowsOfWarp];
    return reinterpret_cast<Vector*>(start + kMargin + thread_x() / kRowsOfWarp * kRun);
  }

  const Measure<T>& maths_;
  Plane* planes_;
};

}  // namespace fr
