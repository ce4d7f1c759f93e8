#include "common/resize.h"

#include "cpu/separable.h"

const char* flowrecon_resize(const FrResize* args, int size) {
  return fr::enter(args, size, [](const FrResize& resize) {
    fr::resize_separably<fr::ResizeAxis>(resize, resize);
  });
}
