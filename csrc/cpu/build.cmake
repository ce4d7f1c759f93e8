# One library for each instruction set. Apart, they cannot share an inline function by accident.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  not_built(cpu "no working C++ compiler was found at installation; install g++ or clang, then \
reinstall flowrecon")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_STANDARD 20)

include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES "${PROJECT_SOURCE_DIR}")
check_cxx_source_compiles("#include \"cpu/rows.h\"\nint main() {}" has_vector_extensions)
if(NOT has_vector_extensions)
  not_built(cpu "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} cannot compile them; they \
need a 64-bit g++ or clang with C++20")
  return()
endif()

# Python may have loaded a libstdc++ older than the compiler's, as conda's does. No C++ object or
# exception leaves a library, so each can carry the little that it uses.
include(CheckLinkerFlag)
set(own_runtime -static-libstdc++ -Wl,--exclude-libs=ALL)
check_linker_flag(CXX "${own_runtime}" has_static_runtime)

file(GLOB sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.cpp")

function(cpu_library variant)
  set(target flowrecon_${variant})
  add_library(${target} MODULE ${sources})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE ${ARGN} ${warnings} -Wno-psabi -ffp-contract=fast
                                           -fno-math-errno $<$<BOOL:${FLOWRECON_WERROR}>:-Werror>)
  target_precompile_headers(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/precompiled.h")
  if(has_static_runtime)
    target_link_options(${target} PRIVATE ${own_runtime})
  endif()
  # One name on every system: ctypes does not mind the suffix.
  set_target_properties(${target} PROPERTIES PREFIX lib SUFFIX .so CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()

cpu_library(baseline)
check_cxx_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main() {}" is_x86)
if(is_x86)
  # What torch requires before it reports AVX2 or AVX512.
  set(avx2 -mavx2 -mfma)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND avx2 -mno-avx256-split-unaligned-load -mno-avx256-split-unaligned-store)
  endif()
  cpu_library(avx2 ${avx2})
  cpu_library(avx512 ${avx2} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
endif()
