#!/usr/bin/env bash
# Checks all code, or with --fix formats it. `make lint` supplies SHIM_FLAGS, OTHER_FLAGS and JOBS.
set -euo pipefail
tools=.deps/venv/bin

files() { find analyzer docs interposers scripts shim tests -type f "$@" | sort; }
mapfile -t cpp < <(files '(' -name '*.cpp' -o -name '*.c' -o -name '*.h' ')')
mapfile -t shell < <(files -name '*.sh')
mapfile -t typed < <(files -name '*.py' -not -path 'tests/*')

if [ "${1:-}" = --fix ]; then
    "$tools/clang-format" -i "${cpp[@]}"
    "$tools/ruff" format -q .
    exit
fi

"$tools/clang-format" --dry-run -Werror "${cpp[@]}"
shellcheck -x "${shell[@]}" .ci/run
"$tools/ruff" format -q --diff .
"$tools/ruff" check -q .
"$tools/mypy" --no-error-summary "${typed[@]}"

# tidy FLAGS, with the files on standard input.
tidy() {
    local flags
    read -ra flags <<<"$1"
    xargs -P "$JOBS" -I FILE clang-tidy --quiet FILE -- -std=c++20 -I. -Wall -Wextra "${flags[@]}" 2>&1 |
        { grep -v 'warnings\? generated\.$' || true; }
}
files -name '*.cpp' '(' -path 'shim/*' -o -path 'interposers/*' ')' | tidy "$SHIM_FLAGS"
files -name '*.cpp' -not -path 'shim/*' -not -path 'interposers/*' | tidy "$OTHER_FLAGS"
