#!/usr/bin/env bash
# Builds, tests and measures Oarlock on a machine that has a GPU and no network.
#
#   tools/gpu_check.sh pack            Where `make setup` has run: packs the build's dependencies
#                                      into build/gpu-kit.tar.xz, to be carried with the sources.
#   tools/gpu_check.sh run [STAGE...]  On the GPU's machine. The stages are build, devices, kernels,
#                                      models and bench; by default all, in that order.
#
# That machine needs g++, CMake, Ninja, the GPU's driver, and a Python with numpy, ml_dtypes, onnx,
# onnxruntime, pytest, hypothesis, torch, torchvision, transformers and timm. The environment may set
# DEVICE (cuda:0), PYTHON (python3), JOBS, the folders BUILD and OUT (for results), EFFORT (of the
# kernels' suite: full or quick) and BENCH_ARGS.
set -euo pipefail
cd "$(dirname "$0")/.."

kit=$PWD/build/gpu-kit.tar.xz
build=${BUILD:-$PWD/build/gpu}
prefix=$build/kit
device=${DEVICE:-cuda:0}
python=$(command -v "${PYTHON:-python3}")
jobs=${JOBS:-$(nproc)}
out=${OUT:-$build/results}

packages=(
  libasio-dev libcli11-dev libfmt-dev libgmock-dev libgtest-dev libhwy-dev libprotozero-dev
  libre2-dev libssl-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
)

pack() {
  local stage file target
  stage=$(mktemp -d)
  dpkg-query -L "${packages[@]}" | grep -E '^/usr/(include|lib|share/cmake)/' |
    grep -vE '/lib(ssl|crypto)\.a$' | while read -r file; do
    if [[ -L $file && $file == *.so ]]; then
      # The library itself belongs to another package.
      target=$(realpath "$file")
      cp -P --parents "${target%%.so*}".so.* "$stage"
      ln -sfr "$stage$target" "$stage$file"
    elif [[ ! -d $file ]]; then
      cp -P --parents "$file" "$stage"
    else
      mkdir -p "$stage$file"
    fi
  done
  mkdir "$stage/python"
  cp -r "$("${PYTHON:-$(environment_python)}" -c 'import nanobind; print(*nanobind.__path__)')" "$stage/python"
  mkdir -p build
  tar -C "$stage" -cJf "$kit" .
  rm -r "$stage"
  du -h "$kit"
}

environment_python() {
  python3 -c 'from tools.paths import cache_dir; print(cache_dir() / "venv/bin/python")'
}

stage_build() {
  local options=()
  if [[ -f $kit ]]; then
    mkdir -p "$prefix"
    tar -C "$prefix" -xf "$kit"
    # Some of OpenSSL's headers are kept apart, by architecture.
    cp -rp "$prefix"/usr/include/*-linux-gnu/* "$prefix/usr/include"
    options=(-DCMAKE_PREFIX_PATH="$prefix/usr" -DOPENSSL_ROOT_DIR="$prefix/usr")
  fi
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DFETCHCONTENT_FULLY_DISCONNECTED=ON \
    -DPython_EXECUTABLE="$python" "${options[@]}"
  ninja -C "$build" -j"$jobs" _core oarlock_cli gpu_kernels_tests gpu_runtime_tests
}

stage_devices() {
  "$build/oarlock" devices
  "$build/tests/gpu_runtime_tests" --gtest_brief=1
}

# Most of the time goes into compiling kernels, so the tests are spread over the cores.
stage_kernels() {
  seq 0 $((jobs - 1)) | xargs -P"$jobs" -I{} env GTEST_TOTAL_SHARDS="$jobs" GTEST_SHARD_INDEX={} \
    OARLOCK_TEST_EFFORT="${EFFORT:-full}" "$build/tests/gpu_kernels_tests" --gtest_brief=1
}

stage_models() {
  "$python" -m pytest -q -m "not slow" -o pythonpath="$build/python . tests/python/support" \
    tests/python/devices/test_gpu.py tests/python/devices/test_across_devices.py
}

stage_bench() {
  local arguments
  read -ra arguments <<<"${BENCH_ARGS:-}"
  "$python" -W ignore -m bench.gpu --device "$device" --json "$out/bench.json" "${arguments[@]}"
}

# A stage that fails does not stop the others, unless it is the build: the machine may be on loan.
run() {
  local stage status failed=()
  (($#)) || set -- build devices kernels models bench
  mkdir -p "$out"
  export OARLOCK_TEST_DEVICE=$device PYTHONPATH=$build/python:$prefix/python
  for stage in "$@"; do
    declare -F "stage_$stage" >/dev/null || usage
    echo "== $stage"
    set +e
    (set -e; "stage_$stage") 2>&1 | tee "$out/$stage.log"
    status=$?
    set -e
    ((status == 0)) || failed+=("$stage")
    [[ ${failed[0]:-} != build ]] || break
  done
  echo "Failed: ${failed[*]:-nothing}. The logs are in $out."
  ((${#failed[@]} == 0))
}

usage() {
  sed -n '2,/^set /s/^# \?//p' tools/gpu_check.sh >&2
  exit 2
}

case ${1:-} in
  pack) pack ;;
  run) run "${@:2}" ;;
  *) usage ;;
esac
