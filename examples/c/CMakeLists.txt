# Against an installed Oarlock: cmake -S examples/c -B build/c -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(oarlock_c_examples LANGUAGES C)

find_package(oarlock 0.1 REQUIRED)
foreach(example run custom_operator)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE oarlock::oarlock)
endforeach()
