# nvcc is called directly. CMake's CUDA language would stop the whole build at a broken nvcc, and
# does not know the layout of NVIDIA's wheels.
if(FLOWRECON_CUDA STREQUAL "off")
  not_built(cuda "FLOWRECON_CUDA was off at installation")
  return()
endif()

# Where the kernels were asked for by name, an installation without them would be a silent failure.
macro(give_up reason)
  if(FLOWRECON_CUDA)
    message(FATAL_ERROR "FLOWRECON_CUDA is ${FLOWRECON_CUDA}, but ${reason}")
  endif()
  not_built(cuda "${reason}")
  return()
endmacro()

if(NOT CMAKE_CXX_COMPILER)
  give_up("nvcc needs a C++ compiler, and none was found at installation")
endif()

set(advice "reinstall flowrecon with FLOWRECON_CUDA=pip to use NVIDIA's wheels")
if(FLOWRECON_CUDA STREQUAL "pip")
  # pyproject.toml has put NVIDIA's wheels among the build's requirements. torch brings some too.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as m; print(*m.__path__, sep=';')"
    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_program(nvcc nvcc PATHS ${wheels} PATH_SUFFIXES bin NO_DEFAULT_PATH NO_CACHE)
  set(advice "NVIDIA's wheels are fetched on Linux only, and not under --no-build-isolation")
elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
  set(nvcc "$ENV{CUDACXX}")
else()
  find_program(nvcc nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
endif()
if(NOT nvcc)
  give_up("nvcc was not found at installation; ${advice}")
endif()

set(host "$ENV{CUDAHOSTCXX}")
if(NOT host)
  set(host "${CMAKE_CXX_COMPILER}")
endif()
list(JOIN warnings "," host_warnings)
set(flags "-ccbin=${host}" -std=c++17 -O3 -prec-div=false -prec-sqrt=false "-I${PROJECT_SOURCE_DIR}"
          -Xcompiler=-fPIC,-fvisibility=hidden,${host_warnings})
if(FLOWRECON_WERROR)
  list(APPEND flags -Werror=all-warnings -Xptxas=-warn-spills)
endif()

# Machine code for each generation that this nvcc knows, and PTX for those that it does not.
execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
string(REGEX MATCHALL "sm_(75|80|90|100|120)" codes "${known}")
list(REMOVE_DUPLICATES codes)
list(JOIN codes "," codes)
set(architectures -arch=compute_75 -code=compute_75,${codes})
include("${CMAKE_CURRENT_LIST_DIR}/older.cmake")

# A toolkit keeps the static runtime in lib64, where nvcc looks; the wheels keep it in lib.
execute_process(COMMAND "${nvcc}" ${flags} --dryrun -c "${CMAKE_CURRENT_LIST_DIR}/library.cu"
                ERROR_VARIABLE plan OUTPUT_QUIET)
string(REGEX MATCH "TOP=([^\r\n]*)" _ "${plan}")
set(link "-ccbin=${host}" -shared -arch=sm_75 -cudart=static "-L${CMAKE_MATCH_1}/lib"
         -Xlinker=--exclude-libs=ALL)
if(has_static_runtime)
  list(APPEND link -Xcompiler=-static-libstdc++)
endif()

file(GLOB cuda_sources CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*.cu")
file(GLOB headers CONFIGURE_DEPENDS cuda/*.cuh common/*.h flowrecon.h)
foreach(source IN LISTS cuda_sources)
  get_filename_component(name "${source}" NAME)
  add_custom_command(OUTPUT ${name}.o DEPENDS "${source}" ${headers} VERBATIM
                     COMMAND "${nvcc}" ${flags} ${architectures} -c "${source}" -o ${name}.o)
  list(APPEND objects ${name}.o)
endforeach()
add_custom_command(OUTPUT libflowrecon_cuda.so DEPENDS ${objects} VERBATIM
                   COMMAND "${nvcc}" ${link} ${objects} -o libflowrecon_cuda.so)

if(FLOWRECON_CUDA)
  add_custom_target(flowrecon_cuda ALL DEPENDS libflowrecon_cuda.so)
  install(PROGRAMS "${CMAKE_BINARY_DIR}/libflowrecon_cuda.so" DESTINATION ${destination})
else()
  add_custom_target(flowrecon_cuda DEPENDS libflowrecon_cuda.so)
  configure_file("${CMAKE_CURRENT_LIST_DIR}/attempt.cmake.in" attempt.cmake @ONLY)
  install(SCRIPT "${CMAKE_BINARY_DIR}/attempt.cmake")
endif()
