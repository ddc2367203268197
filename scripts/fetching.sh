# shellcheck shell=bash
# How others' libraries and programs get into .deps/clients. Sourced by the fetch-*.sh, which define a function
# fetch_PART FOLDER for each part that they provide. One serves all parts named PART-VERSION.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
clients=$root/.deps/clients
python=$root/.deps/venv/bin/python

say() { printf '%s: %s\n' "$(basename "$0" .sh)" "$*" >&2; }

require_x86_64() {
  [[ $HOSTTYPE == x86_64 ]] && return
  say "the pinned packages are for x86-64, and this machine is $HOSTTYPE"
  exit 1
}

# install_into FOLDER ARGUMENT...
install_into() {
  PIP_ROOT_USER_ACTION=ignore TMPDIR=$scratch "$python" -m pip --quiet --disable-pip-version-check install \
    --no-compile --no-warn-conflicts --only-binary :all: --target "$@"
}

# unpack URL SHA256 TEXT FOLDER [NAME]
# Takes from a conda package all that has TEXT in its path; or with NAME only the first such file, as that.
unpack() {
  # The package is a zip of Zstandard archives, which Python cannot read by itself before 3.14.
  [[ -d $scratch/tools ]] || install_into "$scratch/tools" zstandard==0.26.0
  PYTHONPATH=$scratch/tools "$python" - "${@:1:4}" "${5:-}" <<'PY'
import hashlib, io, pathlib, sys, tarfile, urllib.request, zipfile
import zstandard

url, sha256, text, folder, new_name = sys.argv[1:]
package = urllib.request.urlopen(url, timeout=300).read()
if hashlib.sha256(package).hexdigest() != sha256:
    sys.exit(f"{url} has the wrong checksum")
outer = zipfile.ZipFile(io.BytesIO(package))
inner = outer.open(next(name for name in outer.namelist() if name.startswith("pkg-")))
with tarfile.open(fileobj=zstandard.ZstdDecompressor().stream_reader(inner), mode="r|") as files:
    files.extraction_filter = getattr(tarfile, "tar_filter", None)
    wanted = (file for file in files if text in file.name)
    if new_name:
        first = next(file for file in wanted if file.isfile())
        pathlib.Path(folder, new_name).write_bytes(files.extractfile(first).read())
    else:
        for file in wanted:
            files.extract(file, folder)
PY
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
    "fetch_${1%%-*}" "$scratch/new"
    echo "$2" >"$scratch/new/pins"
    if [[ -e $clients/$1 ]]; then mv "$clients/$1" "$scratch/old"; fi
    mv "$scratch/new" "$clients/$1"
    rm -rf "$scratch"
    trap - EXIT
  fi
  exec 9>&-
}
