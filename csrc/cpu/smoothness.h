// The smoothness kernel, for the fused step.
#pragma once

#include "flowrecon.h"

namespace fr {

// With `diagonals`, each 3x3 box also has the two second differences from corner to corner.
void smoothness(const FrSmoothness& args, bool diagonals);

}  // namespace fr
