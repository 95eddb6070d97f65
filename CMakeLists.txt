cmake_minimum_required(VERSION 3.25)
project(oarlock VERSION 0.1.0 LANGUAGES CXX)

option(OARLOCK_TESTS "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(OARLOCK_FUZZ "Build the fuzz targets with libFuzzer, which needs Clang" OFF)
set(OARLOCK_SANITIZE "" CACHE STRING "thread, or address (which includes undefined behaviour)")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# With paths relative to the checkout, a second checkout hits the same cache entries.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

if(OARLOCK_SANITIZE)
  set(sanitizers ${OARLOCK_SANITIZE})
  if(OARLOCK_SANITIZE STREQUAL "address")
    set(sanitizers address,undefined)
  endif()
  # Optimising instrumented code doubles the time to build it, and pays only in the kernels.
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${sanitizers})
endif()
# Tracing comparisons would slow the kernels tenfold, so only the parsers do, below.
if(OARLOCK_FUZZ)
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
endif()

include(cmake/Dependencies.cmake)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-psabi)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # It blames each caller of std::stable_sort for what libstdc++ 12 does inside.
  add_compile_options(-Wno-deprecated-declarations)
elseif(OARLOCK_SANITIZE STREQUAL "thread")
  # It notes that it cannot see the fences in Asio.
  add_compile_options(-Wno-tsan)
endif()

# A library of every source file under a folder, but for those of the C interface.
function(oarlock_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/src/api/c/[^/]*$")
  add_library(oarlock_${name} STATIC ${sources})
  target_include_directories(oarlock_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(oarlock_${name} ${ARGN})
endfunction()

oarlock_library(base src/base PUBLIC fmt::fmt Threads::Threads protozero::headers
                PRIVATE xxhash::headers)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/base/hash_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
oarlock_library(core src/core PUBLIC oarlock_base)
oarlock_library(program src/program PUBLIC oarlock_core)
oarlock_library(compiler src/compiler PUBLIC oarlock_program)
oarlock_library(runtime src/runtime PUBLIC oarlock_program
                PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json)
oarlock_library(rpc src/rpc PUBLIC oarlock_runtime
                PRIVATE asio::headers OpenSSL::SSL nlohmann_json::nlohmann_json)
oarlock_library(reference src/backends/reference PUBLIC oarlock_runtime PRIVATE re2::re2)
oarlock_library(cpu src/backends/cpu PUBLIC oarlock_reference PRIVATE hwy::hwy)
# Kernels say where they fuse a multiplication and an addition, so results do not vary with inlining.
target_compile_options(oarlock_cpu PRIVATE -ffp-contract=off)
if(OARLOCK_SANITIZE)
  target_compile_options(oarlock_reference PRIVATE -O1)
  target_compile_options(oarlock_cpu PRIVATE -O1)
endif()
oarlock_library(gpu src/backends/gpu PUBLIC oarlock_runtime PRIVATE ${CMAKE_DL_LIBS})
set(gpu_code ${PROJECT_SOURCE_DIR}/src/backends/gpu/kernels/code)
file(GLOB gpu_files CONFIGURE_DEPENDS ${gpu_code}/*.cl)
add_custom_command(OUTPUT gpu_code.cc DEPENDS ${gpu_files} cmake/EmbedKernels.cmake
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${gpu_code} -DOUTPUT=gpu_code.cc
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake)
target_sources(oarlock_gpu PRIVATE ${PROJECT_BINARY_DIR}/gpu_code.cc)
oarlock_library(cuda src/backends/cuda PUBLIC oarlock_gpu)
oarlock_library(opencl src/backends/opencl PUBLIC oarlock_gpu)
oarlock_library(remote src/backends/remote PUBLIC oarlock_rpc)
oarlock_library(api src/api
                PUBLIC oarlock_compiler oarlock_cpu oarlock_remote oarlock_cuda oarlock_opencl
                PRIVATE nlohmann_json::nlohmann_json)
oarlock_library(server src/server PUBLIC oarlock_api PRIVATE asio::headers)
if(OARLOCK_FUZZ)
  foreach(parsers program compiler runtime rpc server)
    target_compile_options(oarlock_${parsers} PRIVATE -fsanitize-coverage=trace-cmp)
  endforeach()
endif()

if(NOT SKBUILD)
  add_subdirectory(src/api/c)
endif()
add_subdirectory(src/cli)
if(OARLOCK_PYTHON)
  add_subdirectory(python)
endif()
if(OARLOCK_TESTS)
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples/tbb_pool)
  add_subdirectory(tests)
endif()
