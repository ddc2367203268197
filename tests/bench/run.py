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
PYTHON = [sys.executable, Path(__file__).parent / "python_stack.py"]
# Name, command, and the parts that the baseline is traced without; None for a baseline that is untraced.
ROWS = [
    ("lock and unlock, stack depth 12", [OPERATIONS, "lock", "12"], None),
    ("lock and unlock, stack depth 40", [OPERATIONS, "lock", "40"], None),
    ("create and join a thread", [OPERATIONS, "thread"], None),
    ("fork and wait", [OPERATIONS, "fork_and_wait"], None),
    ("cuLaunchKernel (simulated device)", [OPERATIONS, "launch"], None),
    ("cuMemAlloc and cuMemFree (simulated device)", [OPERATIONS, "allocation"], None),
    ("`with lock: pass` in Python, depth 30", [*PYTHON, "lock"], None),
    ("a Python stack of depth 30, against none", [*PYTHON, "call"], "python"),
]


def nanoseconds(command, skipped):
    with tempfile.TemporaryDirectory() as folder:
        shim = {
            "LD_PRELOAD": str(BUILD / "lib/libgputrace.so"),
            "GPUTRACE_DIR": folder,
            "GPUTRACE_SKIP": skipped,
        }
        return float(subprocess.check_output(command, env=os.environ | ({} if skipped is None else shim)))


def main():
    print(f"{'':48}{'baseline':>12}{'traced':>12}{'added':>12}{'ratio':>8}")
    for name, command, skipped in ROWS:
        pairs = [(nanoseconds(command, skipped), nanoseconds(command, "")) for _ in range(ROUNDS)]
        untraced, traced = map(statistics.median, zip(*pairs))
        figures = "".join(f"{value:9,.0f} ns" for value in (untraced, traced, traced - untraced))
        print(f"{name:48}{figures}{traced / untraced:8.2f}", flush=True)


if __name__ == "__main__":
    main()
