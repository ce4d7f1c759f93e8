#include "common/ncc.h"

#include "cpu/window.h"

const char* flowrecon_ncc(const FrNcc* args, int size) {
  return fr::enter(args, size, fr::compare_windows<fr::Ncc>);
}
