#include "cuda/smoothness.cuh"

namespace fr {
namespace {

template <typename T, int kOrder>
void run(const FrSmoothness& args) {
  args.loss.grad.data ? Stream(args.loss.context).launch(Smoother<T, kOrder, true>(args))
                      : launch_forward(args.loss, Smoother<T, kOrder, false>(args));
}

void smoothness(const FrSmoothness& args) {
  with_working_type(args.loss.x, args.loss.y, [&](auto zero) {
    using T = decltype(zero);
    args.order == 1 ? run<T, 1>(args) : run<T, 2>(args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_smoothness(const FrSmoothness* args, int size) {
  return fr::enter(args, size, fr::smoothness);
}
