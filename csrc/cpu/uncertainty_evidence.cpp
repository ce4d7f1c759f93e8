#include "cpu/stages.h"
// The chain needs the runner above.
#include "common/uncertainty/evidence.h"

const char* flowrecon_evidence(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::evidence);
}
