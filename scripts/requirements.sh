# shellcheck shell=bash
# The table of what gputrace needs and how each item is detected. Sourced by deps.sh and
# check-deps.sh. Probes test capabilities, not packages, so a copy from anywhere counts.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
venv=$root/.deps/venv
cuda=$root/.deps/cuda
read -ra cxx <<<"${CXX:-g++}"
read -ra cppflags <<<"${CPPFLAGS:-}"

# Columns: groups, where it comes from (apt:PACKAGES or pip:NAME for requirements-NAME.txt),
# description, probe.
requirements() {
  need build,test apt:g++ "a C++20 compiler (${cxx[*]})" has_compiler
  need build apt:make "make" command -v make
  need build apt:pkg-config "pkg-config" command -v pkg-config
  need build "apt:libdw-dev libelf-dev" "libdw and libelf (elfutils)" pkg-config --exists libdw libelf
  need build apt:libcli11-dev "CLI11" has_header CLI11 CLI/CLI.hpp
  need build apt:nlohmann-json3-dev "nlohmann/json" has_header nlohmann_json nlohmann/json.hpp
  need build apt:libfmt-dev "the fmt library" has_header fmt fmt/format.h
  need build apt:libspdlog-dev "spdlog" pkg-config --exists spdlog
  need build apt:libzstd-dev "libzstd" pkg-config --exists libzstd
  need build apt:libsqlite3-dev "SQLite" pkg-config --exists sqlite3
  need build apt:python3 "python3" command -v python3
  need test,lint,dist apt:python3 "Python 3.10 or newer as python3" has_python
  need build pip:cuda "the CUDA, cuBLAS and CUPTI headers" has_cuda_headers

  need test apt:gcc "gcc" command -v gcc
  need test apt:binutils "binutils" has_commands nm objcopy objdump readelf strip
  need test apt:catch2 "Catch2, version 2 or 3" has_catch2
  need test apt:libjemalloc2 "libjemalloc.so.2" can_load libjemalloc.so.2
  # Not libunwind-dev: it conflicts with LLVM's, and the tests only dlopen the library.
  need test apt:libunwind8 "libunwind.so.8" can_load libunwind.so.8
  need test "apt:mandoc zsh fish" "mandoc, zsh and fish" has_commands mandoc zsh fish
  need test apt:graphviz "Graphviz" command -v dot
  need test apt:xz-utils "xz" command -v xz
  need test apt:libtcmalloc-minimal4 "libtcmalloc_minimal.so.4" can_load libtcmalloc_minimal.so.4
  need test apt:cpython-tests "CPython's own test package" has_cpython_tests
  need test pip:test "pytest and the packages that its tests use, in .deps/venv" venv_has test
  need test,lint,dist pip:dist "hatchling and auditwheel in .deps/venv" venv_has dist

  need viewers apt:chromium "Chromium" command -v chromium
  need viewers pip:viewers "the page's and the exports' real readers in .deps/venv" venv_has viewers

  need fuzz "apt:clang libclang-rt-dev" "Clang with libFuzzer" has_libfuzzer

  need lint apt:clang-tidy "clang-tidy" has_clang_tidy
  need lint apt:shellcheck "shellcheck" command -v shellcheck
  need lint pip:lint "clang-format, deno, ruff and mypy in .deps/venv" venv_has lint
}

has_compiler() { "${cxx[@]}" -std=c++20 -E -x c++ /dev/null; }
has_python() { python3 -IS -c 'import sys; sys.exit(sys.version_info < (3, 10))'; }
has_catch2() { has_header catch2 catch2/catch_all.hpp || has_header catch2 catch2/catch.hpp; }
has_commands() { hash "$@"; }
has_libfuzzer() { [[ -e $(clang++ -print-runtime-dir)/libclang_rt.fuzzer-$HOSTTYPE.a ]]; }

# Version 22 skips the system's headers, and takes 40% of the time. Any other does where it cannot be had.
has_clang_tidy() {
  command -v clang-tidy-22 && return
  command -v clang-tidy && { [[ $EUID != 0 || -e $root/.deps/no-clang-tidy-22 ]] || ! command -v apt-get; }
}

# The loader complains on stderr about a preload that it cannot find.
can_load() { [[ -z $(env LD_PRELOAD="$1" true 2>&1) ]]; }

# has_header PKG_CONFIG_MODULE HEADER. The module need not exist.
has_header() {
  local flags
  read -ra flags <<<"$(pkg-config --cflags "$1")"
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$2" |
    "${cxx[@]}" "${cppflags[@]}" "${flags[@]}" -E -x c++ -
}

# Only the distribution's Python can be given its tests by apt, so no other is held to this.
has_cpython_tests() {
  python3 -IS - <<'PY'
import importlib.util, sys
sys.exit(sys.base_prefix == "/usr" and not importlib.util.find_spec("test.test_threading"))
PY
}

has_cuda_headers() {
  local dir
  dir=$("$root/scripts/cuda-include.sh") || return 1
  [[ $dir != "$cuda/include" || $(<"$cuda/pins") == "$(pins cuda)" ]]
}

pins() { grep -v '^#' "$root/scripts/requirements-$1.txt"; }

# A virtual environment stops working when it is moved or its Python changes minor version.
venv_identity() { echo "$(realpath "$venv") $("$venv/bin/python" -V | cut -d. -f1,2)"; }
venv_works() { [[ -f $venv/identity && $(<"$venv/identity") == "$(venv_identity)" ]]; }
venv_has() { venv_works && [[ $(<"$venv/pins-$1") == "$(pins "$1")" ]]; }

select_groups() {
  local group
  groups=("$@")
  ((${#groups[@]})) || groups=(build test)
  for group in "${groups[@]}"; do
    if [[ ! $group =~ ^(build|test|lint|dist|viewers|fuzz)$ ]]; then
      echo "usage: $0 [build|test|lint|dist|viewers|fuzz]...   (default: build test)" >&2
      exit 2
    fi
  done
}

need() {
  local group
  for group in "${groups[@]}"; do
    [[ ,$1, == *,$group,* ]] || continue
    if ! ("${@:4}") &>/dev/null; then
      missing+=("$3")
      case $2 in
        apt:*) missing_apt+=("${2#apt:}") ;;
        pip:*) missing_pip+=("${2#pip:}") ;;
      esac
    fi
    break
  done
}

# Fills `missing` with descriptions, and `missing_apt` and `missing_pip` with their sources.
# Succeeds if the selected groups lack nothing.
all_present() {
  missing=() missing_apt=() missing_pip=()
  hash -r
  requirements
  ((${#missing[@]} == 0))
}

list_missing() { printf '  - %s\n' "${missing[@]}"; }
