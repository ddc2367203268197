#!/usr/bin/env bash
# Usage: fetch-pythons.sh [NAME...]
# Fetches these interpreters of pythons.txt, or all, into .deps/clients (25 to 45 MB each), and prints their
# paths as PYTHONS takes them. They use the system's libffi and zlib. Offline when they are there.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=fetching.sh
source "$(dirname "${BASH_SOURCE[0]}")/fetching.sh"

list=$root/scripts/pythons.txt
channel=https://conda.anaconda.org/conda-forge/linux-64

fetch_python() { unpack "$channel/$package" "$sha256" "" "$1"; }

require_x86_64
"$root/scripts/deps.sh" test >&2
names=("$@")
[[ $# != 0 ]] || mapfile -t names < <(awk '!/^#/ { print $1 }' "$list")
paths=()
for name in "${names[@]}"; do
  if ! read -r package sha256 < <(awk -v name="$name" '$1 "" == name { print $2, $3 }' "$list"); then
    say "scripts/pythons.txt has no $name"
    exit 2
  fi
  provide "python-$name" "$sha256"
  paths+=("$clients/python-$name/bin/python3")
done
(IFS=: && echo "${paths[*]}")
