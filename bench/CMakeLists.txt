add_library(allocation_counter STATIC allocation_counter.cc)
target_include_directories(allocation_counter PUBLIC ${PROJECT_SOURCE_DIR})

add_executable(count_allocations count_allocations.cc)
target_link_libraries(count_allocations PRIVATE oarlock_api allocation_counter)

add_subdirectory(kernels)

add_executable(lease_load lease_load.cc)
target_link_libraries(lease_load PRIVATE oarlock_rpc)
