# See control.h. Its name on the device depends on the prelude, so that cached kernels do too.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(cuda_double MODULE ${sources})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prelude.inc kernel_abi.h)
file(READ prelude.inc prelude)
file(READ kernel_abi.h abi)
string(MD5 digest "${prelude}${abi}")
set_source_files_properties(driver.cc PROPERTIES COMPILE_DEFINITIONS PRELUDE_DIGEST="${digest}")
set_source_files_properties(nvrtc.cc PROPERTIES COMPILE_DEFINITIONS
  "HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";PRELUDE=\"${CMAKE_CURRENT_SOURCE_DIR}/prelude.inc\"")
target_include_directories(cuda_double PRIVATE ${PROJECT_SOURCE_DIR})
# Sanitizers and shadow stacks cannot follow its fibres.
target_compile_options(cuda_double PRIVATE -O1 -fno-sanitize=all -fcf-protection=none)
target_link_libraries(cuda_double PRIVATE oarlock_base ${CMAKE_DL_LIBS})
