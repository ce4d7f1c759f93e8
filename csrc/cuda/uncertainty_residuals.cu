#include "cuda/stages.cuh"
// The chain needs the runner above.
#include "common/uncertainty/residuals.h"

const char* flowrecon_residuals(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::residuals);
}
