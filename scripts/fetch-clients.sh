#!/usr/bin/env bash
# Usage: fetch-clients.sh light|all
# Fetches the real CUDA libraries and programs that tests/clients runs, into .deps/clients:
#   light  NVIDIA's driver library and runtimes (50 MB download)
#   all    also cuBLAS, cuDNN, cuda-bindings, Numba and PyTorch (4 GB download, 7 GB on disk)
# Silent and offline when they are there.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
clients=$root/.deps/clients
python=$root/.deps/venv/bin/python

driver_url=https://conda.anaconda.org/conda-forge/linux-64/cuda-compat-impl-595.45.04-h676940d_0.conda
driver_sha256=501d1ba0dff19f595f5f5de5d7683b0741aa2e33097310bb53043d7ba0f0b549
old_cublas_url=${driver_url%/*}/cudatoolkit-10.1.243-h6d9799a_13.conda
old_cublas_sha256=9afdecceff9a949388169c20452552f09b3c8f8d9a599d4a44cd99fe789ef4fe

say() { printf 'fetch-clients: %s\n' "$*" >&2; }
pins() { grep -v '^#' "$root/scripts/requirements-$1.txt"; }

# install_into FOLDER ARGUMENT...
install_into() {
  PIP_ROOT_USER_ACTION=ignore TMPDIR=$scratch "$python" -m pip --quiet --disable-pip-version-check install \
    --no-compile --no-warn-conflicts --only-binary :all: --target "$@"
}

# extract_library URL SHA256 NAME FOLDER
extract_library() {
  # A conda package is a zip of Zstandard archives, which Python cannot read by itself before 3.14.
  install_into "$scratch/tools" zstandard==0.26.0
  PYTHONPATH=$scratch/tools "$python" - "$@" <<'PY'
import hashlib, io, pathlib, sys, tarfile, urllib.request, zipfile
import zstandard

url, sha256, soname, folder = sys.argv[1:]
package = urllib.request.urlopen(url, timeout=300).read()
if hashlib.sha256(package).hexdigest() != sha256:
    sys.exit(f"fetch-clients: {url} has the wrong checksum")
outer = zipfile.ZipFile(io.BytesIO(package))
inner = outer.open(next(name for name in outer.namelist() if name.startswith("pkg-")))
with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(inner), mode="r|") as files:
    library = next(file for file in files if file.isfile() and f"/{soname.rpartition('.')[0]}." in file.name)
    pathlib.Path(folder, soname).write_bytes(files.extractfile(library).read())
PY
}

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

is_current() { [[ -r $clients/$1/pins && $(<"$clients/$1/pins") == "$2" ]]; }

# provide PART PINS. A part appears by one rename, so an interrupted run is never taken for a finished one.
provide() {
  is_current "$@" && return
  mkdir -p "$clients"
  # A parallel make can start this script twice.
  exec 9>"$clients/lock"
  flock 9
  if ! is_current "$@"; then
    say "fetching the $1 into .deps/clients"
    scratch=$clients/partial
    rm -rf "$scratch"
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$scratch/new"
    "fetch_$1" "$scratch/new"
    echo "$2" >"$scratch/new/pins"
    if [[ -e $clients/$1 ]]; then mv "$clients/$1" "$scratch/old"; fi
    mv "$scratch/new" "$clients/$1"
    rm -rf "$scratch"
    trap - EXIT
  fi
  exec 9>&-
}

if [[ $# != 1 || ! $1 =~ ^(light|all)$ ]]; then
  say "usage: fetch-clients.sh light|all"
  exit 2
fi
if [[ $HOSTTYPE != x86_64 ]]; then
  say "the pinned libraries are for x86-64, and this machine is $HOSTTYPE"
  exit 1
fi

"$root/scripts/deps.sh" test
provide driver "$driver_sha256"
provide runtimes "$(pins runtimes)"
if [[ $1 == all ]]; then provide old_cublas "$old_cublas_sha256"; fi
if [[ $1 == all ]]; then provide venv "$(pins clients && "$python" -V)"; fi
