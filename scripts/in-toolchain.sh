#!/usr/bin/env bash
# Usage: in-toolchain.sh COMMAND...
# Runs a command with conda-forge's compiler and libraries, which build for glibc 2.28 and need no root.
# They are installed into .deps/toolchain on first use. Exits 3 if there is no conda to do that.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=requirements.sh
source "$(dirname "${BASH_SOURCE[0]}")/requirements.sh"
toolchain=$(realpath -m "$root/.deps/toolchain")
triple=x86_64-conda-linux-gnu

# A shell that has been set up for conda has these two variables, and the commands only as functions.
find_conda() {
    local name
    for name in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
        command -v "$name" && return
    done
}

# redescribe MODULE CFLAGS LIBS
redescribe() {
    local file=$toolchain/lib/pkgconfig/$1.pc
    rm "$file" # a hard link into conda's cache
    printf 'Name: %s\nDescription: static\nVersion: 0\nCflags: %s\nLibs: %s\n' "$@" >"$file"
}

# Their shared forms would need a newer libstdc++ than RHEL 8 has.
make_cxx_libraries_static() {
    "$toolchain/bin/$triple-g++" -std=c++20 -O2 -isystem "$toolchain/include" -c "$root/scripts/static_fmt.cpp" \
        -o "$toolchain/lib/fmt.o"
    "$toolchain/bin/$triple-ar" rcs "$toolchain/lib/libfmt.a" "$toolchain/lib/fmt.o"
    redescribe fmt "" -l:libfmt.a
    redescribe spdlog -DSPDLOG_FMT_EXTERNAL ""
}

create() {
    local conda packages
    conda=$(find_conda) || exit 3
    mapfile -t packages < <(pins toolchain)
    echo "installing a compiler and libraries from conda-forge into .deps/toolchain (250 MB download)" >&2
    rm -rf "$toolchain"
    "$conda" create --yes --quiet --prefix "$toolchain" --override-channels --channel conda-forge \
        "${packages[@]}" >&2
    # Otherwise everything that it links would look for libraries in this folder.
    sed -i 's/%{!static:-rpath [^}]*}//' "$toolchain/lib/gcc/$triple"/*/specs
    make_cxx_libraries_static
    pins toolchain >"$toolchain/pins"
}

[[ -f $toolchain/pins && $(<"$toolchain/pins") == "$(pins toolchain)" ]] || create

export TOOLCHAIN=$toolchain PATH=$toolchain/bin:$PATH
export CC=$triple-gcc CXX=$triple-g++ AR=$triple-ar STRIP=$triple-strip
export PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig:$toolchain/share/pkgconfig PKG_CONFIG_PATH=
export CPPFLAGS="-isystem $toolchain/include" CXXFLAGS=-O2
export LDFLAGS="-L$toolchain/lib -Wl,-rpath-link,$toolchain/lib" ANALYZER_LDFLAGS="-static-libstdc++ -static-libgcc"
unset CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH
# This compiler does not look there, and a distribution's CUDA is nowhere else.
if [[ $("$root/scripts/cuda-include.sh") == /usr/include ]]; then CPPFLAGS+=" -idirafter /usr/include"; fi
exec "$@"
