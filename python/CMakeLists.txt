find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core NB_DOMAIN oarlock NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE oarlock_api Python::NumPy)
target_compile_definitions(_core PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")

# Links to the sources make build/python/oarlock a package that is never out of date.
set(package ${CMAKE_CURRENT_BINARY_DIR}/oarlock)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set(source_package ${CMAKE_CURRENT_SOURCE_DIR}/oarlock)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${source_package}
     oarlock/*.py oarlock/*.pyi oarlock/py.typed)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${source_package}/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${package}/_bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/oarlock ${package}/_bin/oarlock SYMBOLIC)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION oarlock)
  install(PROGRAMS launcher.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME oarlock)
  include(${PROJECT_SOURCE_DIR}/cmake/Licenses.cmake)
  oarlock_install_licenses(${SKBUILD_METADATA_DIR}/licenses)
  file(GLOB license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${license} DESTINATION ${SKBUILD_METADATA_DIR}/licenses RENAME nanobind.txt)
endif()
