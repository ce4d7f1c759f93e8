#include "cuda/stages.cuh"
// The chains need the runner above.
#include "common/frame_before.h"

const char* flowrecon_round_trips(const FrStages* args, int size) {
  return fr::enter(args, size, fr::frame_before::round_trips);
}

const char* flowrecon_fill_hidden(const FrStages* args, int size) {
  return fr::enter(args, size, fr::frame_before::fill_hidden);
}
