#include "cuda/stages.cuh"
// The chains need the runner above.
#include "common/mending/gains.h"

const char* flowrecon_row_segments(const FrStages* args, int size) {
  return fr::enter(args, size, fr::mending::segments);
}

const char* flowrecon_light_changes(const FrStages* args, int size) {
  return fr::enter(args, size, fr::mending::changes);
}

const char* flowrecon_row_gains(const FrStages* args, int size) {
  return fr::enter(args, size, fr::mending::gains);
}
