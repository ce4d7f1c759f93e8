#include "common/objects/fill.h"
#include "common/objects/median.h"
#include "cuda/stages.cuh"

const char* flowrecon_fit_median(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::median);
}

const char* flowrecon_fit_fill(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::fill);
}
