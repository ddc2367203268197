#!/usr/bin/env bash
# Usage: dist.sh BUILD JOBS
# Builds the release into BUILD/dist: for glibc 2.28 where there is a conda, and else for this machine's.
set -euo pipefail
dist=$1/dist
build=$1/release
tools=(scripts/in-toolchain.sh)

status=0
"${tools[@]}" true || status=$?
if ((status == 3)); then
    echo "There is no micromamba, mamba or conda, so these packages will need a glibc as new as this one." >&2
    build=$1 tools=()
elif ((status != 0)); then
    exit "$status"
fi

# The outer make's variables would override the toolchain's.
unset MAKEFLAGS
"${tools[@]}" scripts/deps.sh build dist
"${tools[@]}" make -s -j"$2" BUILD="$build" DIST="$dist" PRECOMPILE=1 packages
((${#tools[@]})) || exit 0

.deps/venv/bin/auditwheel show "$dist"/*.whl >"$build/audit.txt"
minor=$(tr '\n' ' ' <"$build/audit.txt" | sed -n 's/.*platform tag: *"manylinux_2_\([0-9]*\)_.*/\1/p')
if [[ -z $minor ]] || ((minor > 28)); then
    cat "$build/audit.txt" >&2
    echo "auditwheel finds that the wheel needs more than manylinux_2_28 has." >&2
    exit 1
fi
