#include "cpu/stages.h"
// The chain needs the runner above.
#include "common/uncertainty/background.h"

const char* flowrecon_background(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::background);
}
