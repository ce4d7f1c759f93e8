# Builds whichever libraries this machine can. For each kind that it cannot, it installs the
# reason, which flowrecon reports when it falls back.
cmake_minimum_required(VERSION 3.21)
project(flowrecon LANGUAGES NONE)

set(FLOWRECON_WERROR "$ENV{FLOWRECON_WERROR}")
set(FLOWRECON_CUDA "$ENV{FLOWRECON_CUDA}")
if(NOT FLOWRECON_CUDA MATCHES "^(off|pip|required|)$")
  message(FATAL_ERROR "FLOWRECON_CUDA must be off, pip, required or unset, "
                      "but is '${FLOWRECON_CUDA}'")
endif()

set(destination flowrecon/_native)
set(warnings -Wall -Wextra -Wshadow)

function(not_built kind reason)
  message(WARNING "The ${kind} kernels are not built: ${reason}")
  file(WRITE "${CMAKE_BINARY_DIR}/${kind}-not-built.txt" "${reason}\n")
  install(FILES "${CMAKE_BINARY_DIR}/${kind}-not-built.txt" DESTINATION ${destination})
endfunction()

include(cpu/build.cmake)
include(cuda/build.cmake)
