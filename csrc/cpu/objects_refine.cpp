#include "common/objects/refine.h"
#include "cpu/stages.h"

const char* flowrecon_fit_refine(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::refine);
}
