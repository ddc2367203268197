#!/usr/bin/env bash
# Usage: fetch-clients.sh light|all
# Fetches the real CUDA libraries and programs that tests/clients runs, into .deps/clients:
#   light  NVIDIA's driver library and runtimes (50 MB download)
#   all    also cuBLAS, cuDNN, cuda-bindings, Numba and PyTorch (4 GB download, 7 GB on disk)
# Silent and offline when they are there.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=fetching.sh
source "$(dirname "${BASH_SOURCE[0]}")/fetching.sh"

driver_url=https://conda.anaconda.org/conda-forge/linux-64/cuda-compat-impl-595.45.04-h676940d_0.conda
driver_sha256=501d1ba0dff19f595f5f5de5d7683b0741aa2e33097310bb53043d7ba0f0b549
old_cublas_url=${driver_url%/*}/cudatoolkit-10.1.243-h6d9799a_13.conda
old_cublas_sha256=9afdecceff9a949388169c20452552f09b3c8f8d9a599d4a44cd99fe789ef4fe

pins() { grep -v '^#' "$root/scripts/requirements-$1.txt"; }

# extract_library URL SHA256 SONAME FOLDER
extract_library() { unpack "$1" "$2" "/${3%.*}." "$4" "$3"; }

# Each fetch_ function fills the folder that it is given.

fetch_driver() { extract_library "$driver_url" "$driver_sha256" libcuda.so.1 "$1"; }
fetch_old_cublas() { extract_library "$old_cublas_url" "$old_cublas_sha256" libcublas.so.10 "$1"; }

fetch_runtimes() {
  local pin
  for pin in $(pins runtimes); do
    install_into "$1/${pin%%==*}" --no-deps "$pin"
  done
}

# Nothing in this environment holds its own path, so it survives being renamed.
fetch_venv() {
  "$python" -m venv --without-pip "$1"
  install_into "$1"/lib/python3*/site-packages -r "$root/scripts/requirements-clients.txt"
}

if [[ $# != 1 || ! $1 =~ ^(light|all)$ ]]; then
  say "usage: fetch-clients.sh light|all"
  exit 2
fi
require_x86_64

"$root/scripts/deps.sh" test
provide driver "$driver_sha256"
provide runtimes "$(pins runtimes)"
if [[ $1 == all ]]; then provide old_cublas "$old_cublas_sha256"; fi
if [[ $1 == all ]]; then provide venv "$(pins clients && "$python" -V)"; fi
