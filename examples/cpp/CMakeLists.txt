# Against an installed Oarlock: cmake -S examples/cpp -B build/cpp -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(oarlock_cpp_example LANGUAGES CXX)

find_package(oarlock 0.1 REQUIRED)
add_executable(custom_operator custom_operator.cc)
target_compile_features(custom_operator PRIVATE cxx_std_17)
target_link_libraries(custom_operator PRIVATE oarlock::oarlock)
