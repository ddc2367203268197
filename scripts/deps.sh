#!/usr/bin/env bash
# Usage: deps.sh [build|test|lint|dist|viewers|fuzz]...   (default: build test)
# Installs what requirements.sh finds missing: system packages with apt-get, the rest under
# .deps/. Silent and offline when nothing is missing.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=requirements.sh
source "$(dirname "${BASH_SOURCE[0]}")/requirements.sh"

say() { printf 'deps: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}

python_has() { python3 -I -c "import $1" &>/dev/null; }
venv_pip() { "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }

# Prints the apt packages to install, given what all_present found.
apt_packages() {
  local item
  for item in "${missing_apt[@]}"; do
    if [[ $item != cpython-tests ]]; then
      echo "$item"
    elif has_python &>/dev/null; then
      python3 -c 'import sys; print("libpython%d.%d-testsuite" % sys.version_info[:2])'
    fi
  done
  if ((${#missing_pip[@]})) && ! venv_works && ! python_has ensurepip && ! python_has pip; then
    echo python3-venv
  fi
}

install_apt() {
  local packages as_root=() install=(install -y --no-remove --no-install-recommends)
  read -ra packages <<<"$(apt_packages | sort -u | xargs)"
  ((${#packages[@]})) || return 0
  command -v apt-get >/dev/null ||
    die "there is no apt-get here; install the equivalents of: ${packages[*]}"

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! sudo true; then
      die "system packages are missing. Ask an administrator to run:
  apt-get update && apt-get ${install[*]} ${packages[*]}"
    fi
    as_root=(sudo)
  fi
  say "installing ${packages[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
  # One broken third-party source fails the update and need not stop the install.
  "${apt[@]}" update || say "apt-get update failed; using the package lists as they are"
  if [[ " ${packages[*]} " == *" clang-tidy "* ]]; then
    if apt-cache show clang-tidy-22 &>/dev/null; then
      packages=("${packages[@]/%clang-tidy/clang-tidy-22}")
    else
      touch "$root/.deps/no-clang-tidy-22"
    fi
  fi
  "${apt[@]}" "${install[@]}" "${packages[@]}" >"$root/.deps/apt.log" ||
    die "apt-get could not install ${packages[*]}; its output is in .deps/apt.log"
}

create_venv() {
  rm -rf "$venv"
  if python_has ensurepip; then
    python3 -m venv "$venv"
  else
    # Debian splits ensurepip off. An existing pip does the same job without root.
    python3 -m venv --without-pip "$venv"
    python3 -m pip --quiet install --target "$venv"/lib/python3*/site-packages pip
  fi
  venv_identity >"$venv/identity"
}

install_into_venv() {
  say "installing the $1 tools into .deps/venv"
  rm -f "$venv/pins-$1"
  venv_pip install -r "$root/scripts/requirements-$1.txt"
  pins "$1" >"$venv/pins-$1"
}

# The headers appear by one rename, so an interrupted run is never taken for a finished one.
install_cuda_headers() {
  say "no CUDA Toolkit found; taking the headers from NVIDIA's wheels (450 MB download)"
  rm -rf "$cuda.partial"
  trap 'rm -rf "$cuda.partial"' EXIT
  venv_pip download --no-deps --only-binary :all: --dest "$cuda.partial/wheels" \
    -r "$root/scripts/requirements-cuda.txt"
  python3 -I - "$cuda.partial" <<'PY'
import pathlib, sys, zipfile
work = pathlib.Path(sys.argv[1])
for path in work.glob("wheels/*.whl"):
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(work, [n for n in wheel.namelist() if n.startswith("nvidia/cu13/include/")])
PY
  pins cuda >"$cuda.partial/nvidia/cu13/pins"
  if [[ -e $cuda ]]; then mv "$cuda" "$cuda.partial/old"; fi
  mv "$cuda.partial/nvidia/cu13" "$cuda"
}

select_groups "$@"
all_present && exit 0

if [[ ${cxx[*]} != g++ && " ${missing_apt[*]} " == *" g++ "* ]]; then
  die "CXX is '${cxx[*]}', which is not a working C++20 compiler; correct it or unset it"
fi

# A parallel make can start this script twice.
mkdir -p "$root/.deps"
exec 9>"$root/.deps/lock"
flock 9

all_present && exit 0
had_python=$(command -v python3 || true)
install_apt
# The name of CPython's test package is known only once Python is there.
if [[ -z $had_python ]]; then all_present || install_apt; fi

if [[ ${groups[*]} != build ]]; then
  has_python || die "python3 is older than 3.10; put a newer one first on PATH"
fi
for name in "${missing_pip[@]}"; do
  venv_works || create_venv
  if [[ $name == cuda ]]; then install_cuda_headers; else install_into_venv "$name"; fi
done

all_present || die "still missing after the installation:
$(list_missing)"
