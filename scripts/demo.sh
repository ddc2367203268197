#!/usr/bin/env bash
# Traces a Python job that hangs and a program that leaks on the simulated device, and explains both.
set -euo pipefail
build=$(realpath "$1")
gputrace=$build/bin/gputrace
traces=$1/demo
rm -rf "$traces"

heading() { printf '\n==== %s\n\n' "$*"; }

# Succeeds if the report has an error or a warning, which is its exit status 1.
finds_fault() {
    local status=0
    "$gputrace" report "$1" || status=$?
    [ "$status" = 1 ]
}

heading "LD_PRELOAD=libgputrace.so python3 docs/examples/hang.py    (hangs; kill -9)"
# In a process group of its own, so that one signal ends the workers too.
set -m
LD_LIBRARY_PATH=$build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} LD_PRELOAD=libgputrace.so GPUTRACE_DIR=$traces/hang \
    python3 docs/examples/hang.py </dev/null &
job=$!
set +m
disown
trap 'kill -9 -- "-$job" 2>/dev/null' EXIT
for _ in {1..150}; do
    sleep 0.2
    if finds_fault "$traces/hang" &>/dev/null; then break; fi
done
kill -9 -- "-$job"
trap - EXIT
sleep 0.2
finds_fault "$traces/hang"

heading "gputrace run -- $1/examples/leak    (on the simulated device)"
"$gputrace" run --dir "$traces/leak" -- "$1/examples/leak" 2>&1

heading "gputrace leaks"
"$gputrace" leaks "$traces/leak"
