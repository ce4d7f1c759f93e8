// A thread takes one pixel, and walks over its channels twice: to sum them, and to scale them.
#include "common/unit_length.h"
#include "cuda/launch.cuh"

namespace fr {
namespace {

template <typename T>
struct UnitLength : Bounds<T, kWarp * kWarps, 8> {
  FrTensor image, grad, out;
  T least_square;
  Tiling tiling;

  FR_DEVICE void operator()() const {
    const int y = tiling.top() + thread_y(), x = tiling.left() + thread_x();
    if (!tiling.has(y, x)) return;
    const int64_t n = tiling.plane();
    const auto at = [&](const FrTensor& t, int64_t c) {
      return read<T>(t, index_of(t, n, c, y, x));
    };
    T square = 0, dot = 0;
    for (int64_t c = 0; c < image.size[1]; ++c) {
      const T feature = at(image, c);
      square += feature * feature;
      if (grad.data) dot += feature * at(grad, c);
    }
    const UnitScale<T> unit(square, dot, least_square);
    for (int64_t c = 0; c < image.size[1]; ++c) {
      const T feature = at(image, c);
      const T result = grad.data ? unit.gradient(feature, at(grad, c)) : unit.value(feature);
      write(out, index_of(out, n, c, y, x), result);
    }
  }
};

void unit_length(const FrUnitLength& args) {
  const FrTensor& image = args.image;
  const Tiling tiling{image.size[0], height_of(image), width_of(image)};
  with_working_type(image, args.out, [&](auto zero) {
    using T = decltype(zero);
    const T least_square = T(args.shortest * args.shortest);
    Stream(args.context)
        .launch(UnitLength<T>{{}, image, args.grad, args.out, least_square, tiling});
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_unit_length(const FrUnitLength* args, int size) {
  return fr::enter(args, size, fr::unit_length);
}
