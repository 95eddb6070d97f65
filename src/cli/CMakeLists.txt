file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(oarlock_cli ${sources})
set_target_properties(oarlock_cli PROPERTIES
                      OUTPUT_NAME oarlock RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(oarlock_cli PRIVATE
                      oarlock_server CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(oarlock_cli PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
# The time goes in the library, and CLI11 and the JSON headers are slow to optimise.
target_compile_options(oarlock_cli PRIVATE -O1)

if(SKBUILD)
  install(TARGETS oarlock_cli RUNTIME DESTINATION oarlock/_bin)
else()
  install(TARGETS oarlock_cli RUNTIME)
endif()
