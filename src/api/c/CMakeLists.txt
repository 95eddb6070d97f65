# liboarlock, and what `cmake --install` gives its users.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(oarlock_c SHARED ${sources})
add_library(oarlock::oarlock ALIAS oarlock_c)
# The file's version is that of the ABI, not of the release.
set_target_properties(oarlock_c PROPERTIES
                      OUTPUT_NAME oarlock EXPORT_NAME oarlock VERSION 1.0 SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(oarlock_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(oarlock_c PRIVATE oarlock_api)
target_compile_definitions(oarlock_c PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
# The default pool's threads last as long as the process, so dlclose() must leave their code.
target_link_options(oarlock_c PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
install(TARGETS oarlock_c EXPORT oarlock LIBRARY)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT oarlock NAMESPACE oarlock:: FILE oarlock-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/oarlock-config-version.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICE TYPE DOC)
include(${PROJECT_SOURCE_DIR}/cmake/Licenses.cmake)
oarlock_install_licenses(${CMAKE_INSTALL_DOCDIR}/licenses)

# Relative to the file itself, so that any prefix will do.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(oarlock.pc.in oarlock.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/oarlock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
