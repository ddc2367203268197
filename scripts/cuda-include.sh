#!/usr/bin/env bash
# Prints the first folder that holds usable CUDA headers, or nothing with exit status 1.
# Runs at every start of make, so it only tests for files.
set -euo pipefail

# A partial toolkit can have the public headers and lack what they include, so this list has a
# file from each separately packaged part: runtime, cuBLAS, CRT, CCCL and CUPTI.
headers=(cuda.h cudaTypedefs.h cuda_runtime_api.h cublas_v2.h crt/host_defines.h nv/target cupti_runtime_cbid.h)

try_prefix() {
  local dir header
  [[ -n $1 ]] || return 0
  # Conda keeps the headers under targets/.
  for dir in "${1%/}/include" "${1%/}/targets/$HOSTTYPE-linux/include"; do
    for header in "${headers[@]}"; do
      [[ -r $dir/$header ]] || continue 2
    done
    echo "$dir"
    exit 0
  done
}

try_prefix "${CUDA_HOME:-}"
try_prefix "${CUDA_PATH:-}"
if nvcc=$(command -v nvcc); then
  try_prefix "${nvcc%/*/nvcc}"
  nvcc=$(realpath "$nvcc")
  try_prefix "${nvcc%/*/nvcc}"
fi
try_prefix /usr/local/cuda
try_prefix /usr
try_prefix "$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")/.deps/cuda"
exit 1
