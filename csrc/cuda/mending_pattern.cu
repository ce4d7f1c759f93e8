#include "cuda/stages.cuh"
// The chains need the runner above.
#include "common/mending/probes.h"
#include "common/mending/unshare.h"

const char* flowrecon_pattern_probes(const FrStages* args, int size) {
  return fr::enter(args, size, fr::mending::probes);
}

const char* flowrecon_unshare_pattern(const FrStages* args, int size) {
  return fr::enter(args, size, fr::mending::unshare);
}
