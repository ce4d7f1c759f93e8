#include "common/shrink.h"

#include "cpu/separable.h"

const char* flowrecon_shrink(const FrShrink* args, int size) {
  return fr::enter(args, size, [](const FrShrink& shrink) {
    const FrResize planes{shrink.context, shrink.source, shrink.out, shrink.adjoint, {1, 1}};
    fr::resize_separably<fr::ShrinkAxis>(planes, shrink);
  });
}
