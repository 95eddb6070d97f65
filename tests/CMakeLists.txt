# One test program for each folder, which mirrors one in src/. Tests are built without optimisation:
# the code under test has it, and they compile three times as fast.
function(oarlock_tests name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
endfunction()

oarlock_tests(base base oarlock_base)
oarlock_tests(core core oarlock_core)
oarlock_tests(program program oarlock_program)
oarlock_tests(compiler compiler oarlock_api)
oarlock_tests(runtime runtime oarlock_runtime)
oarlock_tests(rpc rpc oarlock_rpc)

# One suite of cases holds the CPU and the GPUs against the reference.
file(GLOB suite CONFIGURE_DEPENDS backends/*.cc backends/suite/*.cc)
add_library(backend_suite OBJECT ${suite})
target_include_directories(backend_suite PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(backend_suite PRIVATE -O0)
target_link_libraries(backend_suite PUBLIC oarlock_reference GTest::gtest)
oarlock_tests(backends backends/cpu backend_suite oarlock_cpu)
file(GLOB reference_tests CONFIGURE_DEPENDS backends/reference/*.cc)
target_sources(backends_tests PRIVATE ${reference_tests})
oarlock_tests(gpu_kernels backends/gpu backend_suite oarlock_cuda oarlock_opencl)
# Otherwise PoCL compiles every kernel a second time, for the size of its groups.
set_tests_properties(gpu_kernels PROPERTIES ENVIRONMENT POCL_WORK_GROUP_SPECIALIZATION=0)

oarlock_tests(api api oarlock_api)
oarlock_tests(server server oarlock_server)

add_library(refusals STATIC refusals.cc)
# As an object, or a sanitizer's `new` would be found first.
target_link_libraries(refusals PUBLIC allocation_counter INTERFACE $<TARGET_OBJECTS:allocation_counter>)
target_link_options(refusals PUBLIC LINKER:--wrap=posix_memalign,--wrap=mmap
                    LINKER:--undefined=__wrap_mmap)
oarlock_tests(allocation allocation oarlock_api refusals)
target_sources(allocation_tests PRIVATE api/test_models.cc)

add_subdirectory(cuda_double)
oarlock_tests(gpu_runtime gpu_runtime oarlock_cuda oarlock_opencl)
add_dependencies(gpu_runtime_tests cuda_double)
set_source_files_properties(gpu_runtime/devices.cc PROPERTIES COMPILE_DEFINITIONS
                            CUDA_DOUBLE="$<TARGET_FILE:cuda_double>")

# The kernels' suite once more, in CUDA's dialect and through CUDA's host side.
add_test(NAME gpu_kernels_on_double COMMAND ${CMAKE_COMMAND} -E env OARLOCK_TEST_DEVICE=cuda:0
  OARLOCK_TEST_EFFORT=emulated OARLOCK_CUDA_LIBRARY=$<TARGET_FILE:cuda_double>
  OARLOCK_NVRTC_LIBRARY=$<TARGET_FILE:cuda_double> OARLOCK_CUBLASLT_LIBRARY=$<TARGET_FILE:cuda_double>
  $<TARGET_FILE:gpu_kernels_tests> --gtest_brief=1)
set_tests_properties(gpu_kernels_on_double PROPERTIES TIMEOUT 1200)

oarlock_tests(gpu_toolkits gpu_toolkits oarlock_cuda oarlock_opencl)
target_sources(gpu_toolkits_tests PRIVATE backends/gpu/every_source.cc)
find_path(cuda_INCLUDE_DIR cublasLt.h HINTS $ENV{CUDA_HOME}/include /usr/local/cuda/include)
if(cuda_INCLUDE_DIR)
  target_include_directories(gpu_toolkits_tests SYSTEM PRIVATE ${cuda_INCLUDE_DIR})
endif()

oarlock_tests(c_api c_api oarlock::oarlock protozero::headers)
add_dependencies(c_api_tests cuda_double)
set_source_files_properties(c_api/device_test.cc PROPERTIES COMPILE_DEFINITIONS
                            CUDA_DOUBLE="$<TARGET_FILE:cuda_double>")

add_subdirectory(fuzz)
