"""Prints what the recorder costs. Traced and untraced runs take turns, and the medians are compared."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
OPERATIONS = BUILD / "bench/operations"
ROUNDS = 7
ROWS = {
    "lock and unlock, stack depth 12": [OPERATIONS, "lock", "12"],
    "lock and unlock, stack depth 40": [OPERATIONS, "lock", "40"],
    "create and join a thread": [OPERATIONS, "thread"],
    "fork and wait": [OPERATIONS, "fork_and_wait"],
    "`with lock` in Python, two stacks of depth 30": [
        sys.executable,
        Path(__file__).parent / "python_stack.py",
        "30",
    ],
    "cuLaunchKernel (simulated device)": [OPERATIONS, "launch"],
    "cuMemAlloc and cuMemFree (simulated device)": [OPERATIONS, "allocation"],
}


def nanoseconds(command, traced):
    with tempfile.TemporaryDirectory() as folder:
        shim = {"LD_PRELOAD": str(BUILD / "lib/libgputrace.so"), "GPUTRACE_DIR": folder}
        return float(subprocess.check_output(command, env=os.environ | (shim if traced else {})))


def main():
    print(f"{'':48}{'untraced':>12}{'traced':>12}{'added':>12}{'ratio':>8}")
    for name, command in ROWS.items():
        pairs = [(nanoseconds(command, False), nanoseconds(command, True)) for _ in range(ROUNDS)]
        untraced, traced = map(statistics.median, zip(*pairs))
        figures = "".join(f"{value:9,.0f} ns" for value in (untraced, traced, traced - untraced))
        print(f"{name:48}{figures}{traced / untraced:8.2f}", flush=True)


if __name__ == "__main__":
    main()
