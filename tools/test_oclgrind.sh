#!/usr/bin/env bash
# Runs the GPU kernels' tests in Oclgrind, an emulator that reports the data races, uninitialised
# values and stray accesses which a device on the CPU hides.
# Usage: tools/test_oclgrind.sh TEST_PROGRAM
set -euo pipefail

program=${1:?Give the test program}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

export OARLOCK_CACHE=$folder OARLOCK_TEST_DEVICE=opencl:0 OARLOCK_TEST_EFFORT=emulated
# Oclgrind preloads its library, which does nothing for a program that loads OpenCL by name.
export OARLOCK_OPENCL_LIBRARY=liboclgrind-rt.so
export OARLOCK_OPENCL_OPTIONS=-DDO_NOT_FORCE_INLINING

status=0
# Usage: check TEST_FILTER [OCLGRIND_OPTION...]
check() {
  oclgrind --check-api --data-races --uninitialized --max-errors 20 --log "$folder/log" "${@:2}" \
    "$program" --gtest_brief=1 --gtest_filter="$1" || status=1
  # Findings do not change the exit status. The log is there whenever Oclgrind has been used.
  if [[ ! -f $folder/log ]]; then
    echo "The tests did not run in Oclgrind." >&2
    status=1
  elif [[ -s $folder/log ]]; then
    cat "$folder/log" >&2
    status=1
  fi
  rm -f "$folder/log"
}

# Oclgrind 21.10 lacks some instructions of optimised integer arithmetic.
check 'Map.*' --max-wgsize 64 --build-options -cl-opt-disable
check '*Variants*'
# Small groups are quicker to emulate.
check '-Map.*:*Variants*' --max-wgsize 64
exit "$status"
