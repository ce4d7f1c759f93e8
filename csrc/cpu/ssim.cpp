#include "common/ssim.h"

#include "cpu/window.h"

const char* flowrecon_ssim(const FrSsim* args, int size) {
  return fr::enter(args, size, fr::compare_windows<fr::Ssim>);
}
