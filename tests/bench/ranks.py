"""Usage: ranks.py BUILD [RANKS...]. Times `report` and `pack` on hung jobs of simulated ranks."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 600  # more than a communicator keeps
# The cap is for one host's ranks, and here all are on one.
SETTINGS = {"GPUTRACE_STALL": "10", "GPUTRACE_MAX_SIZE": "8G"}
VERDICT = "rank 2 never entered it"


def measure(command):
    """Its output, CPU seconds, wall seconds and peak MiB."""
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, _, usage = os.wait4(process.pid, 0)
    return output, usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024


def record(build, ranks, folder):
    env = {"LD_PRELOAD": build / "lib/libgputrace.so", "GPUTRACE_DIR": folder / "trace", "TMPDIR": folder}
    command = [build / "scenarios/ranks", "skips_after_many_steps", str(ranks), str(STEPS)]
    job = subprocess.Popen(command, env=os.environ | env | SETTINGS, start_new_session=True)
    try:
        while job.poll() is None and not any(
            VERDICT in file.read_text() for file in folder.glob("trace/*/verdict-*.txt")
        ):
            time.sleep(1)
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    time.sleep(5)  # for the monitor to leave


def main():
    build = Path(sys.argv[1]).resolve()
    gputrace = build / "bin/gputrace"
    for ranks in map(int, sys.argv[2:] or ["256", "1024"]):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            record(build, ranks, folder)
            trace, packed = folder / "trace", folder / "job.gputrace"
            for words in (["pack", trace, "-o", packed], ["report", packed], ["report", trace]):
                output, cpu, wall, memory = measure([gputrace, *words])
                print(ranks, words[0], words[1].name, f"{cpu:.1f} s CPU, {wall:.1f} s, {memory:.0f} MiB")
            print(f"packed: {packed.stat().st_size / 2**20:.1f} MiB\n{output}")
            if f"all-reduce {STEPS + 1}" not in output or VERDICT not in output:
                sys.exit("the verdict is wrong")


if __name__ == "__main__":
    main()
