#!/usr/bin/env bash
# Installs what building and testing need, and does nothing when it is all there.
# Usage: tools/setup.sh FOLDER_OF_THE_VIRTUAL_ENVIRONMENT [FURTHER_PACKAGE...]
set -euo pipefail

venv=${1:?Give the folder of the virtual environment}
requirements=$(dirname "$0")/requirements.txt
packages=(
  g++ cmake ninja-build pkgconf ccache clang-format clang-tidy
  libhwy-dev libprotozero-dev libfmt-dev libcli11-dev nlohmann-json3-dev libxxhash-dev
  libre2-dev libgtest-dev libgmock-dev libbenchmark-dev libtbb-dev zlib1g-dev
  libasio-dev libssl-dev opencl-c-headers ocl-icd-libopencl1 pocl-opencl-icd libclblast-dev
  python3-dev python3-venv iproute2 "${@:2}"
)

install_packages() {
  local installed missing=() as_root=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${packages[@]}" 2>/dev/null) || true
  for package in "${packages[@]}"; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  # A broken source that has nothing to do with these packages must not stop the installation.
  "${as_root[@]}" apt-get update -qq || echo "Some package lists are out of date; going on." >&2
  # The linter prefers this version where the system offers it.
  if apt-cache show clang-tidy-22 >/dev/null 2>&1; then missing+=(clang-tidy-22); fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_environment() {
  if [[ -x $venv/bin/python ]] && cmp -s "$requirements" "$venv/requirements.txt"; then return; fi
  if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Oarlock needs Python 3.11 or later as python3." >&2
    exit 1
  fi
  echo "Installing the Python packages of $requirements into $venv"
  [[ -x $venv/bin/python && -x $venv/bin/pip ]] || python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
  cp "$requirements" "$venv/requirements.txt"
}

# The tests compile the CUDA kernels, with or without a GPU.
install_nvrtc() {
  local folder
  for folder in "${CUDA_HOME:-/usr/local/cuda}/lib64" "$venv"/lib/python3*/site-packages/nvidia/cu13/lib; do
    if [[ -e $folder/libnvrtc.so.13 || -e $folder/libnvrtc.so.12 ]]; then return; fi
  done
  echo "There is no CUDA toolkit: installing NVRTC into $venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check 'nvidia-cuda-nvrtc>=13,<14'
}

if command -v dpkg-query >/dev/null; then
  install_packages
else
  echo "This system has no apt. The build needs its equivalents of: ${packages[*]}" >&2
fi
install_environment
install_nvrtc
