#!/usr/bin/env bash
# Usage: package.sh BUILD VERSION FOLDER
# Packs BUILD/bundle into a tarball and a wheel in FOLDER.
set -euo pipefail
build=$(realpath "$1")
name=gputrace-$2
folder=$3

mkdir -p "$folder"
rm -f "$folder"/gputrace-*.{tar.gz,whl}
tar --create --gzip --file "$folder/$name-$(<"$build/platform").tar.gz" --directory "$build" \
    --sort=name --owner=0 --group=0 --numeric-owner --transform "s/^bundle/$name/" bundle
BUNDLED_BUILD=$build .deps/venv/bin/hatchling build --target wheel --directory "$folder" &>"$build/wheel.log" ||
    { cat "$build/wheel.log" >&2 && false; }
ls "$folder"/gputrace-*
