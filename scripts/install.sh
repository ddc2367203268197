#!/usr/bin/env bash
# Usage: install.sh BUILD PREFIX, or install.sh --remove PREFIX
# The one layout, which `make install`, the tarball and the wheel all have. The shim and the analyzer find
# each other by it.
set -euo pipefail
umask 022
prefix=$2
program=$prefix/bin/gputrace
shim=$prefix/lib/libgputrace.so
manual=$prefix/share/doc/gputrace

# Each file that the program prints, and the arguments that make it do so.
declare -A printed=(
    [share/man/man1/gputrace.1]=manual
    [share/bash-completion/completions/gputrace]="completion bash"
    [share/zsh/site-functions/_gputrace]="completion zsh"
    [share/fish/vendor_completions.d/gputrace.fish]="completion fish"
)

if [[ $1 == --remove ]]; then
    rm -f "$program" "$shim"
    for file in "${!printed[@]}"; do rm -f "$prefix/$file"; done
    rm -rf "$manual"
    exit
fi

# `install` makes a new file, so jobs that have the old one mapped run on.
install -D -m 755 "$1/bin/gputrace" "$program"
install -D -m 644 "$1/lib/libgputrace.so" "$shim"
for file in "${!printed[@]}"; do
    read -ra arguments <<<"${printed[$file]}"
    mkdir -p "$(dirname "$prefix/$file")"
    "$program" "${arguments[@]}" >"$prefix/$file"
done
find README.md LICENSE docs -type f -not -path '*/__pycache__/*' | while read -r file; do
    install -D -m 644 "$file" "$manual/$file"
done
