#include "cuda/stages.cuh"
// The chain needs the runner above.
#include "common/uncertainty/pixel_errors.h"

const char* flowrecon_pixel_errors(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::pixel_errors);
}
