// The kernels of the smooth model of motion.
#include "cpu/stages.h"
// The chains need run_stages to be declared.
#include "common/smooth/band_pass.h"
#include "common/smooth/bends.h"
#include "common/smooth/equations.h"
#include "common/smooth/misfit.h"
#include "common/smooth/spline.h"
#include "common/smooth/thin_plate.h"

const char* flowrecon_band_pass(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::band_pass);
}

const char* flowrecon_bends(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::bends);
}

const char* flowrecon_misfit(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::misfit);
}

const char* flowrecon_normal_equations(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::normal_equations);
}

const char* flowrecon_spline(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::spline);
}

const char* flowrecon_thin_plate(const FrStages* args, int size) {
  return fr::enter(args, size, fr::smooth::thin_plate);
}
