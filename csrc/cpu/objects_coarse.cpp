#include "common/objects/align.h"
#include "common/objects/planes.h"
#include "common/objects/trust.h"
#include "cpu/stages.h"

const char* flowrecon_fit_align(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::align);
}

const char* flowrecon_fit_trust(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::trust);
}

const char* flowrecon_fit_planes(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::planes);
}
