#!/usr/bin/env bash
# Checks all code, or with --fix formats it. `make lint` supplies SHIM_FLAGS, OTHER_FLAGS and JOBS.
set -euo pipefail
tools=.deps/venv/bin

files() { find analyzer docs interposers scripts shim tests -type f "$@" | sort; }
mapfile -t cpp < <(files '(' -name '*.cpp' -o -name '*.c' -o -name '*.h' ')')
mapfile -t shell < <(files -name '*.sh')
mapfile -t typed < <(files -name '*.py' -not -path 'tests/*')
mapfile -t web < <(files '(' -name '*.js' -o -name '*.css' ')')
export DENO_NO_UPDATE_CHECK=1
format_web=("$tools/deno" fmt --quiet --line-width=110 --indent-width=4 "${web[@]}")

if [ "${1:-}" = --fix ]; then
    "${format_web[@]}"
    "$tools/clang-format" -i "${cpp[@]}"
    "$tools/ruff" format -q .
    exit
fi

"$tools/clang-format" --dry-run -Werror "${cpp[@]}"
"${format_web[@]}" --check
# The scripts run in a browser and share one scope, so one file's functions are used in another.
"$tools/deno" lint --quiet --rules-exclude=no-unused-vars,no-window,no-window-prefix analyzer
shellcheck -x "${shell[@]}" .ci/run
"$tools/ruff" format -q --diff .
"$tools/ruff" check -q .
"$tools/mypy" --no-error-summary "${typed[@]}"

makes_a_view='(stable_)?partition|remove(_if)?|unique|rotate|equal_range|search(_n)?|find_end|subrange'
if grep -nE "std::views::|std::ranges::($makes_a_view)\>" "${cpp[@]}"; then
    echo "lint: Clang 14 cannot compile libstdc++'s views, which the lines above make" >&2
    exit 1
fi

clang_tidy=$(command -v clang-tidy-22 || command -v clang-tidy)

# tidy FLAGS, with the files on standard input.
tidy() {
    local flags
    read -ra flags <<<"$1"
    # Later versions blame us for what libstdc++ 12's own stable_sort calls. The compiler still warns of ours.
    xargs -P "$JOBS" -I FILE "$clang_tidy" --quiet FILE -- -std=c++20 -I. -Wall -Wextra \
        -Wno-deprecated-declarations "${flags[@]}" 2>&1 |
        { grep -v 'warnings\? generated\.$' || true; }
}
files -name '*.cpp' '(' -path 'shim/*' -o -path 'interposers/*' ')' | tidy "$SHIM_FLAGS"
files -name '*.cpp' -not -path 'shim/*' -not -path 'interposers/*' -not -path 'scripts/*' | tidy "$OTHER_FLAGS"
