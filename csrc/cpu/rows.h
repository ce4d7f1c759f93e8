// Rows of whole vectors in the working type, whatever a tensor's dtype, strides and width.
//
// The kernels see only these. A tensor that is already in that form is used in place.
#pragma once

#include <algorithm>
#include <memory>
#include <new>

#include "common/tensor.h"
#include "cpu/simd.h"

namespace fr {

template <typename T>
int whole_vectors(int width) {
  return ceil_div(width, kLanes<T>) * kLanes<T>;
}

// Zeroed scratch rows, each aligned and with `margin` more elements on either side.
template <typename T>
class Rows {
 public:
  Rows(int64_t count, int64_t width, int margin = 0)
      : margin_(ceil_div<int64_t>(margin, kLine) * kLine),
        // An odd number of cache lines spreads a column over the cache's sets.
        pitch_(((ceil_div(width, kLine) + 2 * margin_ / kLine) | 1) * kLine),
        data_(new (kAlignment) T[count * pitch_]()) {}

  T* operator[](int64_t row) const { return data_.get() + row * pitch_ + margin_; }
  int64_t pitch() const { return pitch_; }
  void fill(int64_t row, T value) const { std::fill_n((*this)[row] - margin_, pitch_, value); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  static constexpr int64_t kLine = 64 / sizeof(T);
  struct Free {
    void operator()(T* data) const { operator delete[](data, kAlignment); }
  };

  int64_t margin_, pitch_;
  std::unique_ptr<T[], Free> data_;
};

template <typename S>
FR_INLINE Vec<Working<S>> load_widened(const S* from) {
  if constexpr (kIsHalf<S>) {
    return S::template decode<Floats>(__builtin_convertvector(load_as<Shorts>(from), Ints));
  } else {
    return load(from);
  }
}

// Converts `width` elements, from element `start` of the tensor along its last dimension.
template <typename T>
void convert_row(const FrTensor& t, int64_t start, int width, T* __restrict to) {
  const auto convert = [&](auto stored) {
    using S = decltype(stored);
    const S* from = data_of<S>(t) + start;
    const int64_t step = t.stride[3];
    int x = 0;
    if (step == 0) return void(std::fill_n(to, width, widen<T>(*from)));
    if (step == 1) {
      if constexpr (kIsHalf<S> && sizeof(T) == 4) {
        for (; x + kLanes<T> <= width; x += kLanes<T>) store(to + x, load_widened(from + x));
      } else {
        for (; x < width; ++x) to[x] = widen<T>(from[x]);
      }
    }
    for (; x < width; ++x) to[x] = widen<T>(from[x * step]);
  };
  t.dtype == FR_BOOL ? convert(uint8_t{}) : with_storage_type(t, convert);
}

template <typename T>
void convert_back(const FrTensor& t, int64_t start, const T* __restrict from) {
  with_storage_type(t, [&](auto stored) {
    using S = decltype(stored);
    S* to = data_of<S>(t) + start;
    const int64_t step = t.stride[3];
    const int width = width_of(t);
    if constexpr (kIsHalf<S> && sizeof(T) == 4) {
      for (int x = 0; x < width; x += kLanes<T>) {
        const Shorts bits = __builtin_convertvector(S::encode(load(from + x)), Shorts);
        if (step == 1 && x + kLanes<T> <= width) {
          memcpy(to + x, &bits, sizeof bits);
        } else {
          for (int i = 0; i < at_most(kLanes<T>, width - x); ++i) to[(x + i) * step] = {bits[i]};
        }
      }
    } else if (step == 1) {
      for (int x = 0; x < width; ++x) to[x] = narrow<S>(from[x]);
    } else {
      for (int x = 0; x < width; ++x) to[x * step] = narrow<S>(from[x]);
    }
  });
}

// A row that will be needed soon. A busy loop prefetches it gradually, so that the wait for
// memory overlaps with arithmetic. The row may lie outside the tensor, or the tensor be absent.
class Ahead {
 public:
  FR_INLINE Ahead(const FrTensor& t, int64_t n, int64_t c, int64_t y) {
    const uintptr_t size = element_size(t);
    step_ = size * uintptr_t(t.stride[3]);
    start_ = t.data ? uintptr_t(t.data) + size * uintptr_t(index_of(t, n, c, y)) : uintptr_t(&t);
  }

  FR_INLINE void fetch(int x) const { prefetch(start_ + step_ * uintptr_t(x)); }

 private:
  uintptr_t start_, step_;
};

template <typename T>
FR_INLINE bool usable_in_place(const FrTensor& t, int width) {
  return t.data && t.dtype == kDtype<T> && t.stride[3] == 1 && width % kLanes<T> == 0;
}

// On the short rows of feature maps, a call costs more than the copy.
template <typename T>
FR_INLINE void copy_vectors(const T* from, int width, T* to) {
  for (int x = 0; x < width; x += kLanes<T>) {
    store(to + x, load(from + x));
    asm("" : "+r"(x));  // or the compiler turns the loop back into that call
  }
}

template <typename T>
FR_INLINE void read_row(const FrTensor& t, int64_t start, int width, T* to) {
  usable_in_place<T>(t, width) ? copy_vectors(data_of<T>(t) + start, width, to)
                               : convert_row(t, start, width, to);
}

template <typename T>
FR_INLINE void write_row(const FrTensor& t, int64_t start, const T* from) {
  usable_in_place<T>(t, width_of(t)) ? copy_vectors(from, width_of(t), data_of<T>(t) + start)
                                     : convert_back(t, start, from);
}

template <typename T>
FR_NO_INLINE void zero_unless_finite(T* row, int64_t width) {
  for (int64_t x = 0; x < width; x += kLanes<T>) {
    const Vec<T> values = load(row + x);
    store(row + x, is_finite(values) ? values : Vec<T>{});
  }
}

// Gives one row at a time, with zeros after its end. An absent tensor reads as `absent`.
template <typename T>
class Reader {
 public:
  Reader(const FrTensor& tensor, int width, T absent = 0)
      : tensor_(tensor),
        width_(width),
        in_place_(usable_in_place<T>(tensor, width)),
        buffer_(1, in_place_ ? 0 : width) {
    if (!tensor.data) std::fill_n(buffer_[0], width, absent);
  }

  FR_INLINE const T* row(int64_t n, int64_t c, int y) {
    const int64_t start = index_of(tensor_, n, c, y);
    if (in_place_) return data_of<T>(tensor_) + start;
    // A broadcast tensor asks for the same row again and again.
    if (tensor_.data && start != held_) convert_row(tensor_, held_ = start, width_, buffer_[0]);
    return buffer_[0];
  }

 private:
  const FrTensor& tensor_;
  int width_;
  bool in_place_;
  Rows<T> buffer_;
  int64_t held_ = -1;
};

// Takes one row at a time: fill what begin returns, then commit.
template <typename T>
class Writer {
 public:
  explicit Writer(const FrTensor& tensor)
      : tensor_(tensor),
        in_place_(usable_in_place<T>(tensor, width_of(tensor))),
        buffer_(1, in_place_ ? 0 : width_of(tensor)) {}

  FR_INLINE T* begin(int64_t n, int64_t c, int y) {
    start_ = index_of(tensor_, n, c, y);
    return in_place_ ? data_of<T>(tensor_) + start_ : buffer_[0];
  }

  FR_INLINE void commit() {
    if (!in_place_) convert_back(tensor_, start_, buffer_[0]);
  }

  // Writes the row of at(0), at(kLanes) and so on.
  template <typename At>
  FR_INLINE void put(int64_t n, int64_t c, int y, At at) {
    T* row = begin(n, c, y);
    for (int x = 0, width = width_of(tensor_); x < width; x += kLanes<T>) store(row + x, at(x));
    commit();
  }

 private:
  const FrTensor& tensor_;
  bool in_place_;
  Rows<T> buffer_;
  int64_t start_ = 0;
};

}  // namespace fr
