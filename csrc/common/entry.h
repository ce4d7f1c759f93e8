// The edge of the C ABI, past which no exception may travel.
#pragma once

#include <exception>

#include "flowrecon.h"

namespace fr {

struct Failure {
  const char* message;  // in static storage
};

template <typename Args, typename Run>
const char* enter(const Args* args, int size, Run run) {
  if (size != static_cast<int>(sizeof(Args))) {
    return "the library does not match the Python package; reinstall flowrecon";
  }
  try {
    run(*args);
    return nullptr;
  } catch (const Failure& failure) {
    return failure.message;
  } catch (const std::exception&) {
    return "out of memory";  // only allocations throw these
  }
}

}  // namespace fr
