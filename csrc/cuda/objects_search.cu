#include "common/objects/nearby.h"
#include "common/objects/search.h"
#include "cuda/stages.cuh"

const char* flowrecon_fit_search(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::search);
}

const char* flowrecon_fit_nearby(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::nearby);
}
