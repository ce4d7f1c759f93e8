#include "cuda/stages.cuh"
// The chain needs the runner above.
#include "common/uncertainty/fall_back.h"

const char* flowrecon_fall_back(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::fall_back);
}
