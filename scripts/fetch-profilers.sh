#!/usr/bin/env bash
# Fetches the real nsys and nvprof that tests/clients/test_profilers.py runs, into .deps/clients/profilers
# (380 MB download, 1 GB on disk). Silent and offline when they are there.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
clients=$root/.deps/clients
python=$root/.deps/venv/bin/python

channel=https://conda.anaconda.org/conda-forge/linux-64
# Package, checksum, and the part of it to keep. conda-forge has nsys only inside Nsight Compute.
pins="nsight-compute-2026.1.0.9-h60dd89f_0 d314d4c2e3a29b1c1e1de7067f66432c44686929a59477bc342a278752e510b1 /host/
cuda-nvprof-12.9.79-hcf8d014_0 7ae0bebd81b27e8c264eefd38c0dc103305c973715ac8c30da6032fd3c01455c /
cuda-cupti-12.9.79-h676940d_2 c6c5ba6456af7ab6580868bc9c25b57fddde819d59458d3dea28b3d9b162a9fd /"

say() { printf 'fetch-profilers: %s\n' "$*" >&2; }
is_current() { [[ -r $clients/profilers/pins && $(<"$clients/profilers/pins") == "$pins" ]]; }

# unpack URL CHECKSUM PART FOLDER. A conda package is a zip of Zstandard archives.
unpack() {
  PYTHONPATH=$scratch/tools "$python" - "$@" <<'PY'
import hashlib, io, sys, tarfile, urllib.request, zipfile
import zstandard

url, sha256, part, folder = sys.argv[1:]
package = urllib.request.urlopen(url, timeout=300).read()
if hashlib.sha256(package).hexdigest() != sha256:
    sys.exit(f"fetch-profilers: {url} has the wrong checksum")
outer = zipfile.ZipFile(io.BytesIO(package))
inner = outer.open(next(name for name in outer.namelist() if name.startswith("pkg-")))
with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(inner), mode="r|") as files:
    files.extraction_filter = getattr(tarfile, "tar_filter", None)
    for file in files:
        if part in file.name:
            files.extract(file, folder)
PY
}

if [[ $HOSTTYPE != x86_64 ]]; then
  say "the pinned profilers are for x86-64, and this machine is $HOSTTYPE"
  exit 1
fi
is_current && exit
"$root/scripts/deps.sh" test
mkdir -p "$clients"
exec 9>"$clients/profilers.lock"
flock 9
is_current && exit

say "fetching nsys and nvprof into .deps/clients"
scratch=$clients/profilers.partial
rm -rf "$scratch"
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/new"
PIP_ROOT_USER_ACTION=ignore TMPDIR=$scratch "$python" -m pip --quiet --disable-pip-version-check install \
  --no-compile --only-binary :all: --target "$scratch/tools" zstandard==0.26.0
while read -r package sha256 part; do
  unpack "$channel/$package.conda" "$sha256" "$part" "$scratch/new"
done <<<"$pins"
# They appear by one rename, so an interrupted run is never taken for a finished one.
echo "$pins" >"$scratch/new/pins"
if [[ -e $clients/profilers ]]; then mv "$clients/profilers" "$scratch/old"; fi
mv "$scratch/new" "$clients/profilers"
