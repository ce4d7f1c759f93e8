// RAFT's lookup: the levels of a table of features, and the windows that pixels read in them.
#pragma once

#include "common/resample.h"

namespace fr {

// The right and bottom edges lie just outside.
struct alignas(16) Box {
  int left, top, right, bottom;

  FR_INLINE int width() const { return right - left; }
  FR_INLINE int area() const { return width() * (bottom - top); }
  FR_INLINE bool is_empty() const { return right <= left || bottom <= top; }

  FR_INLINE Box operator&(const Box& other) const {
    return {at_least(left, other.left), at_least(top, other.top), at_most(right, other.right),
            at_most(bottom, other.bottom)};
  }

  FR_INLINE Box operator|(const Box& other) const {
    return {at_most(left, other.left), at_most(top, other.top), at_least(right, other.right),
            at_least(bottom, other.bottom)};
  }
};

// One size of the second map, which may have no pixel. The table's first rows hold the first map.
struct Level {
  int height, width;
  int64_t first_row;

  FR_INLINE Level(int full_height, int full_width, int index)
      : height(full_height), width(full_width), first_row(int64_t{height} * width) {
    FR_NO_UNROLL for (int i = 0; i < index; ++i)* this = next();
  }

  FR_INLINE Level next() const {
    Level half = *this;
    half.first_row += height * width, half.height /= 2, half.width /= 2;
    return half;
  }

  FR_INLINE Box frame() const { return {0, 0, width, height}; }
  FR_INLINE int64_t row(int y, int x) const { return first_row + (y * width + x); }
};

// 2 to the power of -level, and exactly so, which CUDA's fast division does not promise.
template <typename T>
FR_INLINE T level_unit(int level) {
  return bit_cast<T>(bit_cast<Int<T>>(T(1)) - (Int<T>{level} << (sizeof(T) == 4 ? 23 : 52)));
}

// The whole pixels whose products one pixel's costs blend, and the fractions that those share.
// Its element i * side + j lies i to the right of the corner, and j below it.
template <typename T>
struct Window {
  int left = -2 * kFar, top = -2 * kFar;  // outside every frame
  T right = 0, down = 0;                  // a NaN flow leaves its NaN here

  Window() = default;

  FR_INLINE Window(int x, int y, T u, T v, int level, int radius) {
    const Position<T> along = locate(x, u, false), across = locate(y, v, false);
    const int size = 1 << level;
    const T unit = level_unit<T>(level);
    right = (T(int(along.tap) & (size - 1)) + along.fraction) * unit;
    down = (T(int(across.tap) & (size - 1)) + across.fraction) * unit;
    if (is_lost()) return;
    left = (int(along.tap) >> level) - radius, top = (int(across.tap) >> level) - radius;
  }

  FR_INLINE bool is_lost() const { return right + down != right + down; }
  FR_INLINE Box box(int side) const { return {left, top, left + side, top + side}; }
};

// Neighbouring pixels read nearly the same rows, so a kernel takes several at once through the hull
// of their windows. Where the flow tears, they fall into several such clusters.
struct Cluster {
  Box hull;
  unsigned members;  // a bit for each pixel
};

// Takes the next cluster out of `rest`, which has a bit for each box that is not empty. A box joins
// if it adds no more to the hull than it would cost alone. So no side of a hull is longer than
// those of its members together.
FR_INLINE Cluster take_cluster(const Box* boxes, int count, unsigned& rest) {
  Cluster cluster{};
  FR_NO_UNROLL for (int p = 0; p < count; ++p) {
    if (!(rest >> p & 1)) continue;
    const Box box = boxes[p], hull = cluster.members ? cluster.hull | box : box;
    if (hull.area() - cluster.hull.area() <= box.area())
      cluster = {hull, cluster.members | 1u << p};
  }
  rest &= ~cluster.members;
  return cluster;
}

// The gradient of a window's element (i, j), from cost(i, j): that of a cost, or 0 past the last.
template <typename V, typename Cost>
FR_INLINE V window_gradient(int i, int j, V right, V down, Cost cost) {
  return weigh<V>({cost(i, j), cost(i - 1, j), cost(i, j - 1), cost(i - 1, j - 1)}, right, down);
}

template <typename T>
T feature_scale(const FrFeatureTable& args) {
  return T(1 / sqrt(double(args.a.size[1])));
}

}  // namespace fr
