#include "cuda/stages.cuh"
// The chain needs the runner above.
#include "common/uncertainty/light.h"

const char* flowrecon_light(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::light);
}
