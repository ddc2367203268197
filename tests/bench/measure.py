"""Runs the sides of a comparison in turn, and counts the CPU time of all their processes."""

import contextlib
import ctypes
import dataclasses
import os
import statistics
import subprocess
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


@dataclasses.dataclass
class Usage:
    cpu: float  # seconds
    wall: float
    memory: int  # peak resident bytes
    output: str


class Machine:
    def __init__(self, build, folder):
        self.build = build
        self.folder = folder
        self.traces = 0
        # Monitors detach themselves. This way they end as our children, and their time can be counted.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def traced(self, **variables):
        """The environment of a new trace."""
        self.traces += 1
        trace = self.folder / f"trace{self.traces}"
        return {"LD_PRELOAD": str(self.build / "lib/libgputrace.so"), "GPUTRACE_DIR": str(trace)} | variables

    def start(self, command, env):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GPUTRACE_")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*map(str, command)],
            env=inherited | {"PYTHONHASHSEED": "0", "PYTHONWARNINGS": "ignore"} | env,
            **pipes,
        )

    @staticmethod
    def monitors_cpu():
        """Waits for all that is left."""
        seconds = 0.0
        with contextlib.suppress(ChildProcessError):
            while True:
                usage = os.wait3(0)[2]
                seconds += usage.ru_utime + usage.ru_stime
        return seconds

    def once(self, command, env, statuses=(0,)):
        start = time.monotonic()
        with self.start(command, env) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.monotonic() - start
        if process.returncode not in statuses:
            raise subprocess.CalledProcessError(process.returncode, command)
        return Usage(
            usage.ru_utime + usage.ru_stime + self.monitors_cpu(), wall, usage.ru_maxrss << 10, output
        )

    def in_turn(self, sides, rounds, starts):
        """Nanoseconds per operation for each side, a function that gives a command and its environment.

        The first side's is its median. Another's is that times the median of its ratios to the first, round
        by round. Programs are started several times, since their layout in memory is worth a few per cent.
        """
        figures = [self.one_start(sides, rounds) for _ in range(starts)]
        rounds_of = [[value for start in figures for value in start[side]] for side in range(len(sides))]
        base = statistics.median(rounds_of[0])
        return [base * statistics.median(a / b for a, b in zip(side, rounds_of[0])) for side in rounds_of]

    def one_start(self, sides, rounds):
        began = time.monotonic()
        plans = [side() for side in sides]
        processes = [self.start(*plan) for plan in plans]
        figures = [[] for _ in sides]
        for turn in range(rounds + 1):
            for side in range(len(sides))[:: 1 if turn % 2 else -1]:
                print(file=processes[side].stdin, flush=True)
                figures[side].append(float(processes[side].stdout.readline()))
        for process in processes:
            process.communicate()
        # A monitor costs a share of a core for as long as its job runs.
        is_traced = ["LD_PRELOAD" in env for _, env in plans]
        share = self.monitors_cpu() / (time.monotonic() - began) / max(1, sum(is_traced))
        return [
            [value * (1 + share * traced) for value in side[1:]] for side, traced in zip(figures, is_traced)
        ]


def size_on_disk(folder, pattern="*"):
    return sum(file.stat().st_blocks * 512 for file in Path(folder).rglob(pattern))
