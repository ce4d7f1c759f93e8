#include "flowrecon.h"

int flowrecon_abi_version() { return FR_ABI_VERSION; }

// The loader has matched the instruction set to the processor already.
const char* flowrecon_probe() { return nullptr; }
