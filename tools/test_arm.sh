#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm. Under QEMU, it then runs the tests of the back ends, and a server
# for the native build to lease. It shows that they are right, not that they are fast. For Debian.
# Usage: tools/test_arm.sh FOLDER_FOR_ARM_LIBRARIES JOBS PYTHON
set -euo pipefail
cd "$(dirname "$0")/.."

root=${1:?Give a folder for the Arm libraries}
jobs=${2:?Give the number of jobs}
python=${3:?Give the Python of the native build}
libraries=(
  libhwy-dev libhwy1 libfmt-dev libfmt9 libre2-dev libre2-9 libgtest-dev libgmock-dev
  libxxhash-dev libprotozero-dev libcli11-dev nlohmann-json3-dev zlib1g-dev zlib1g
  libasio-dev libssl-dev libssl3 opencl-c-headers
)

# They are unpacked, not installed, so the system needs no foreign architecture.
unpack_libraries() {
  echo "Unpacking the arm64 builds of ${libraries[*]} into $root"
  mkdir -p "$root/apt/partial"
  local options=(
    -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State::lists=$root/apt" -o "Dir::Cache=$root/apt" -o Dir::State::status=/dev/null
  )
  apt-get "${options[@]}" update
  (cd "$root/apt" && apt-get "${options[@]}" download "${libraries[@]}")
  for package in "$root"/apt/*.deb; do dpkg-deb --extract "$package" "$root"; done
  rm -r "$root/apt"
  echo "${libraries[*]}" >"$root/packages"
}

[[ -f $root/packages && $(<"$root/packages") == "${libraries[*]}" ]] || unpack_libraries

# A dependency that is missing from the list above is an error, not a download.
cmake -S . -B build/arm -G Ninja --log-level=WARNING -DOARLOCK_TESTS=ON -DOARLOCK_PYTHON=OFF \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_FIND_ROOT_PATH="$root" \
  -DCMAKE_CXX_FLAGS="-isystem $root/usr/include/aarch64-linux-gnu" \
  -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY,PACKAGE}=ONLY -DFETCHCONTENT_FULLY_DISCONNECTED=ON
ninja -C build/arm -j"$jobs" backends_tests oarlock_cli
emulator=(qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu)
"${emulator[@]}" build/arm/tests/backends_tests --gtest_brief=1
PYTHONPATH=build/python:tests/python/support "$python" \
  tests/python/network/serve_on_arm.py "${emulator[@]}" build/arm/oarlock
