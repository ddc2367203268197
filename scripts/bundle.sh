#!/usr/bin/env bash
# Usage: bundle.sh BUILD
# Makes BUILD/bundle, an installed tree that can be moved anywhere and needs nothing but glibc, and writes
# the wheel tag of that glibc to BUILD/platform.
set -euo pipefail
build=$1
bundle=$build/bundle
libraries=$bundle/lib/gputrace # the analyzer's RPATH
read -ra cxx <<<"${CXX:-g++}"

# Prints NAME PATH for each one that is no part of glibc.
needed_libraries() {
    LD_LIBRARY_PATH=${TOOLCHAIN:+$TOOLCHAIN/lib:}${LD_LIBRARY_PATH:-} LD_TRACE_LOADED_OBJECTS=1 \
        "$build/bin/gputrace" | sed -n 's/^[[:space:]]*\([^ /]*\) => \(.*\) (0x.*/\1 \2/p' |
        grep -Ev '^lib(c|m|dl|rt|pthread|util|gputrace)\.so'
}

# Of all that is linked in or shipped. A conda package keeps its own in the package cache.
copy_licences() {
    local name cached
    for name in bzip2 cli11 elfutils fmt libgcc liblzma libsqlite libstdcxx libzlib nlohmann_json spdlog zstd; do
        cached=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$TOOLCHAIN/conda-meta/$name"-[0-9]*.json)
        mkdir -p "$1/$name"
        grep -hE '"(license|url)":' "$TOOLCHAIN/conda-meta/$name"-[0-9]*.json >"$1/$name/ORIGIN"
        if [[ -d $cached/info/licenses ]]; then cp -r "$cached/info/licenses/." "$1/$name"; fi
    done
}

rm -rf "$bundle"
mkdir -p "$libraries"
needed_libraries | while read -r name path; do install -m 644 "$path" "$libraries/$name"; done
scripts/install.sh "$build" "$bundle"
"${STRIP:-strip}" "$bundle/bin/gputrace"
# Its symbols stay, for whoever meets it in a debugger.
"${STRIP:-strip}" --strip-debug "$bundle/lib/libgputrace.so"
if [[ -n ${TOOLCHAIN:-} ]]; then copy_licences "$bundle/share/doc/gputrace/licences"; fi

minor=$("${cxx[@]}" -E -P -include features.h -x c++ - <<<__GLIBC_MINOR__ | tail -n 1)
echo "manylinux_2_${minor}_$HOSTTYPE" >"$build/platform"
