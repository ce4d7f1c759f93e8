#include "cpu/stages.h"
// The chain needs the runner above.
#include "common/uncertainty/cell_errors.h"

const char* flowrecon_cell_errors(const FrStages* args, int size) {
  return fr::enter(args, size, fr::uncertainty::cell_errors);
}
