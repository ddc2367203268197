#!/usr/bin/env bash
# Fetches the real nsys and nvprof that tests/clients/test_profilers.py runs, into .deps/clients/profilers
# (380 MB download, 1 GB on disk). Silent and offline when they are there.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=fetching.sh
source "$(dirname "${BASH_SOURCE[0]}")/fetching.sh"

channel=https://conda.anaconda.org/conda-forge/linux-64
# Package, checksum, and the part of it to keep. conda-forge has nsys only inside Nsight Compute.
pins="nsight-compute-2026.1.0.9-h60dd89f_0 d314d4c2e3a29b1c1e1de7067f66432c44686929a59477bc342a278752e510b1 /host/
cuda-nvprof-12.9.79-hcf8d014_0 7ae0bebd81b27e8c264eefd38c0dc103305c973715ac8c30da6032fd3c01455c /
cuda-cupti-12.9.79-h676940d_2 c6c5ba6456af7ab6580868bc9c25b57fddde819d59458d3dea28b3d9b162a9fd /"

fetch_profilers() {
  local package sha256 part
  while read -r package sha256 part; do
    unpack "$channel/$package.conda" "$sha256" "$part" "$1"
  done <<<"$pins"
}

require_x86_64
is_current profilers "$pins" && exit
"$root/scripts/deps.sh" test
provide profilers "$pins"
