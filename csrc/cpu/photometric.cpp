#include "common/penalty.h"
#include "cpu/loss.h"
#include "cpu/parallel.h"

namespace fr {
namespace {

template <typename T>
class Photometric {
 public:
  Photometric(const FrPhotometric& args, RowSums& sums)
      : loss_(args.loss),
        penalty_(args.penalty),
        x_(loss_.x, width_of(loss_.x)),
        y_(loss_.y, width_of(loss_.x)),
        rows_(loss_, sums, width_of(loss_.x), args.rim),
        grad_x_(loss_.grad_x),
        grad_y_(loss_.grad_y) {}

  void operator()(int64_t n, int top, int bottom) {
    for (int y = top; y < bottom; ++y) {
      for (int64_t c = 0; c < loss_.x.size[1]; ++c) row(n, c, y);
    }
  }

 private:
  void row(int64_t n, int64_t c, int y) {
    const Penalty<T> penalty = penalty_;
    const T *a = x_.row(n, c, y), *b = y_.row(n, c, y);
    const Ahead next_a(loss_.x, n, c, y + 1), next_b(loss_.y, n, c, y + 1);
    const auto difference = [&](int x) FR_LAMBDA {
      next_a.fetch(x), next_b.fetch(x);
      return load(a + x) - load(b + x);
    };
    if (!loss_.grad_x.data) {
      rows_.put(n, c, y, [&](int x) FR_LAMBDA { return penalty.value(difference(x)); });
      return;
    }
    const T* grad = rows_.upstream(n, c, y);
    T* const to = grad_x_.begin(n, c, y);
    const Ahead next_to(loss_.grad_x, n, c, y + 1);
    const bool finite = rows_.put(n, c, y, [&](int x) FR_LAMBDA {
      const auto [value, slope] = penalty.evaluate(difference(x));
      next_to.fetch(x), store(to + x, load(grad + x) * slope);
      return value;
    });
    if (!finite) rows_.hide(grad, to);
    if (loss_.grad_y.data) grad_y_.put(n, c, y, [&](int x) FR_LAMBDA { return -load(to + x); });
    grad_x_.commit();
  }

  const FrLoss& loss_;
  Penalty<T> penalty_;
  Reader<T> x_, y_;
  LossRows<T> rows_;
  Writer<T> grad_x_, grad_y_;
};

void photometric(FrPhotometric args) {
  put_wanted_gradient_first(args.loss);
  const FrTensor& x = args.loss.x;
  RowSums sums(args.loss, height_of(x));
  const Extent extent{x.size[0], height_of(x), 8 * x.size[1] * x.size[3]};
  with_working_type(x, args.loss.y, [&](auto zero) {
    for_each_band<Photometric<decltype(zero)>>(args.loss.context, extent, args, sums);
  });
  sums.write_totals();
}

}  // namespace
}  // namespace fr

const char* flowrecon_photometric(const FrPhotometric* args, int size) {
  return fr::enter(args, size, fr::photometric);
}
