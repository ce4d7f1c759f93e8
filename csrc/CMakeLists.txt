# Builds whichever libraries this machine can. For each kind that it cannot, it installs the
# reason, which flowrecon reports when it falls back.
cmake_minimum_required(VERSION 3.21)
project(flowrecon LANGUAGES NONE)

set(FLOWRECON_WERROR "$ENV{FLOWRECON_WERROR}")
# For CI: the one CPU library that is optimised. CUDA is then compiled for one generation.
set(FLOWRECON_SHORT_BUILD "$ENV{FLOWRECON_SHORT_BUILD}")
if(NOT FLOWRECON_SHORT_BUILD MATCHES "^(baseline|avx2|avx512|)$")
  message(FATAL_ERROR "FLOWRECON_SHORT_BUILD must be baseline, avx2, avx512 or unset, "
                      "but is '${FLOWRECON_SHORT_BUILD}'")
endif()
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
