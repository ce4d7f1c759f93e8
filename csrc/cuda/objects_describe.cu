#include "common/objects/describe.h"
#include "common/objects/grey.h"
#include "common/objects/match.h"
#include "cuda/stages.cuh"

const char* flowrecon_fit_grey(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::grey);
}

const char* flowrecon_fit_edges(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::edges);
}

const char* flowrecon_fit_describe(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::describe);
}

const char* flowrecon_fit_match(const FrStages* args, int size) {
  return fr::enter(args, size, fr::objects::match);
}
