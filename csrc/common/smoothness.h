// The stencils and edge weights of the smoothness loss. A stencil belongs to its first pixel.
#pragma once

#include "common/penalty.h"

namespace fr {

template <typename T>
struct Smoothness {
  Penalty<T> penalty;
  int order;
  int edge_start;  // the image's step runs from this pixel of the stencil to its last
  bool gaussian;
  T falloff;
  T scale[2];  // of the horizontal and of the vertical term

  explicit Smoothness(const FrSmoothness& args)
      : penalty(args.penalty),
        order(static_cast<int>(args.order)),
        edge_start(args.last_edge ? order - 1 : 0),
        gaussian(args.gaussian != 0) {
    const double channels = args.loss.y.data ? static_cast<double>(args.loss.y.size[1]) : 1;
    falloff = static_cast<T>(-(gaussian ? args.edge * args.edge : args.edge) / channels);
    for (int axis = 0; axis < 2; ++axis) {
      const double size = static_cast<double>(args.loss.x.size[3 - axis]);
      scale[axis] =
          static_cast<T>(args.per_stencil && size > order ? size / (size - order) / 2 : 0.5);
    }
  }

  // One channel's part in the strength of an edge.
  template <typename V>
  FR_INLINE V strength(V step) const {
    return gaussian ? step * step : Math<V>::abs(step);
  }

  // Adds the strengths of several steps, which share the test of the option.
  template <typename V, int N>
  FR_INLINE void add_strengths(const V (&steps)[N], V (&totals)[N]) const {
    if (gaussian) {
      FR_UNROLL for (int k = 0; k < N; ++k) totals[k] += strength(steps[k]);
    } else {
      FR_UNROLL for (int k = 0; k < N; ++k) totals[k] += strength(steps[k]);
    }
  }

  template <typename V>
  FR_INLINE V weight(V total_strength, int axis) const {
    return scale[axis] * Math<V>::exp(falloff * total_strength);
  }

  // A diagonal stencil belongs to the top-left pixel of its 3x3 box. This is its column in row i.
  static FR_INLINE int diagonal_column(bool rises, int i) { return rises ? 2 - i : i; }

  // at(i) is the value i pixels after the stencil's first. This is also its own adjoint, with
  // at(i) the gradient of the difference that starts i pixels earlier.
  template <typename At>
  static FR_INLINE auto difference(At at, int of_order) {
    const auto middle = at(1), first = middle - at(0);
    return of_order == 1 ? first : (at(2) - middle) - first;
  }

  template <typename At>
  FR_INLINE auto difference(At at) const {
    return difference(at, order);
  }
};

}  // namespace fr
