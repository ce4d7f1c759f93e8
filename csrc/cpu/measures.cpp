#include "cpu/stages.h"
// The chain needs the runner above.
#include "common/measures.h"

const char* flowrecon_measures(const FrStages* args, int size) {
  return fr::enter(args, size, fr::measures);
}
