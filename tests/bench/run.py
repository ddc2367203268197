"""Prints what the recorder costs, as the tables of docs/performance.md.

run.py BUILD [ROW...], or `make bench ROWS="lock python"`. TORCH_PYTHON names a Python that has PyTorch.
"""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import Machine, size_on_disk

WORKLOADS = Path(__file__).parent / "workloads.py"
TORCH = os.environ.get("TORCH_PYTHON") or (importlib.util.find_spec("torch") and sys.executable)
MICROSECOND, MILLISECOND, SECOND = 1e3, 1e6, 1e9
MB = 1e6


def duration(nanoseconds):
    for unit, name in ((SECOND, "s"), (MILLISECOND, "ms"), (MICROSECOND, "µs")):
        if abs(nanoseconds) >= unit:
            return f"{nanoseconds / unit:.{3 if abs(nanoseconds) < 999 * unit else 4}g} {name}"
    return f"{nanoseconds:.0f} ns"


def megabytes(size):
    return f"{size / MB:.{1 if size < 100 * MB else 0}f} MB"


def row(name, untraced="", traced="", added="", target="", is_met=None):
    verdict = "" if is_met is None else ": met" if is_met else ": **missed**"
    print(f"| {name} | {untraced} | {traced} | {added} | {target}{verdict} |", flush=True)


def row_by_time(name, untraced, traced, most=None):
    target = (f"+{duration(most)}", traced - untraced <= most) if most else ()
    row(name, duration(untraced), duration(traced), duration(traced - untraced), *target)


def row_by_ratio(name, untraced, traced, most):
    added = traced / untraced - 1
    row(name, duration(untraced), duration(traced), f"{added:+.1%}", f"+{most:.0%}", added <= most)


def compare(machine, command, rounds=9, starts=3, **variables):
    return machine.in_turn(
        [lambda: (command, {}), lambda: (command, machine.traced(**variables))], rounds, starts
    )


def lock(machine):
    def command(count, depth, program="locks"):
        return [machine.build / "bench" / program, "uncontended", count, depth]

    others = {
        # Its fixed addresses clash with the wider randomization of recent kernels.
        "ThreadSanitizer": lambda depth: ["setarch", "-R", *command(50_000, depth, "locks_tsan")],
        "Helgrind": lambda depth: ["valgrind", "-q", "--tool=helgrind", *command(1000, depth)],
    }
    for name in list(others):
        try:
            subprocess.run([*map(str, others[name](12))], input="", capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            row(f"{name}: not installed, or it does not run here")
            del others[name]
    for depth, most in ((12, 50), (40, 70)):
        sides = [
            lambda d=depth: (command(500_000, d), {}),
            lambda d=depth: (command(200_000, d), machine.traced()),
        ]
        sides += [lambda d=depth, tool=tool: (tool(d), {}) for tool in others.values()]
        untraced, traced, *rest = machine.in_turn(sides, rounds=12, starts=3)
        name = f"Uncontended lock and unlock, stack depth {depth}"
        row(name, *map(duration, (untraced, traced, traced - untraced)), f"{most} ns", traced <= most)
        for tool, cost in zip(others, rest):
            target = ("3 times", cost >= 3 * traced) if tool == "ThreadSanitizer" else ()
            row(
                f"The same under {tool} instead",
                "",
                duration(cost),
                f"{cost / traced:.1f} times ours",
                *target,
            )
    (stamped,) = machine.in_turn([lambda: ([machine.build / "bench/locks", "stamped", 200_000], {})], 12, 1)
    row("Lock, unlock and two readings of the cycle counter alone", duration(stamped))
    nested = [machine.build / "bench/locks", "nested", 100_000, 12]
    row_by_time("Lock and unlock under another lock, depth 12", *compare(machine, [*nested, 1]))
    row_by_time("The same under 1,000 others", *compare(machine, [*nested, 1000]))


def operations(machine):
    for name, scenario, count, most in (
        ("`malloc` and `free`", "heap", 500_000, None),
        ("Create and join a thread", "thread", 300, 30 * MICROSECOND),
        ("Fork a small process and wait", "fork_and_wait", 20, None),
        ("Spawn `true` and wait", "spawn_and_wait", 20, 2 * MILLISECOND),
        ("`cuLaunchKernel`, simulated device", "launch", 50_000, None),
        ("`cuMemAlloc` and `cuMemFree`, simulated device", "allocation", 20_000, None),
    ):
        row_by_time(name, *compare(machine, [machine.build / "bench/operations", scenario, count]), most)
    heap = [machine.build / "bench/operations", "heap", 500_000]
    row_by_time("`malloc` and `free` with `GPUTRACE_HEAP=1`", *compare(machine, heap, GPUTRACE_HEAP="1"))


def python(machine):
    def costs(*arguments):
        return compare(machine, [sys.executable, WORKLOADS, *arguments], rounds=7, starts=6)

    row_by_time("`with lock: pass` in Python, depth 30", *costs("with_lock", 30_000))
    row_by_ratio("An item through `queue.Queue`, four threads", *costs("queue_items", 20_000), 0.25)
    row_by_ratio("An item through `Pool.map`, two workers", *costs("pool_items", 3000), 0.25)


def training(machine):
    command = [TORCH, WORKLOADS, "training", 100]
    settings = ({}, {"GPUTRACE_EVENTS": "all"}, {"GPUTRACE_HEAP": "1"})
    environments = [dict, *(lambda s=setting: machine.traced(**s) for setting in settings)]
    untraced, traced, with_all, with_heap = machine.in_turn(
        [lambda e=e: (command, e()) for e in environments], 6, 8
    )
    row_by_ratio("A step of a small CPU PyTorch loop, two DataLoader workers", untraced, traced, 0.03)
    row_by_ratio("The same with `GPUTRACE_EVENTS=all`", untraced, with_all, 0.15)
    row_by_ratio("The same with `GPUTRACE_HEAP=1`", untraced, with_heap, 0.03)
    persistent = compare(machine, [TORCH, WORKLOADS, "training_with_same_workers", 100], rounds=6, starts=8)
    row_by_ratio("The same with `persistent_workers=True`", *persistent, 0.03)


def start(machine):
    command = [TORCH, "-c", "import torch"]
    pairs = [(machine.once(command, {}), machine.once(command, machine.traced())) for _ in range(3)]
    row_by_time(
        "`import torch`",
        *(statistics.median(u.cpu for u in side) * SECOND for side in zip(*pairs)),
        0.7 * SECOND,
    )
    untraced, traced = (usage.memory for usage in pairs[-1])
    row("Resident memory after it", megabytes(untraced), megabytes(traced), megabytes(traced - untraced))
    forks = compare(machine, [TORCH, WORKLOADS, "fork_torch", 4], rounds=8, starts=5)
    row_by_time("Fork a PyTorch process and wait", *forks, 2 * MILLISECOND)


def size(machine):
    for epochs in (3, 30):
        env = machine.traced()
        pid = machine.once([TORCH, WORKLOADS, "job", epochs], env).output.strip()
        own, whole = size_on_disk(env["GPUTRACE_DIR"], f"{pid}-*"), size_on_disk(env["GPUTRACE_DIR"])
        row(
            f"Trace of a PyTorch process after {epochs} epochs",
            "",
            megabytes(own),
            "",
            "32 MB",
            own <= 32 * MB,
        )
        row(f"The same with its {epochs * 8} ended workers", "", megabytes(whole))


def report(machine):
    def read(jobs):
        env = machine.traced(GPUTRACE_SKIP="monitor")  # so that nothing shrinks
        script = f'seq {jobs} | xargs -P 2 -I - "$@"'
        machine.once(["sh", "-c", script, "sh", TORCH, WORKLOADS, "job", 1], env)
        usage = machine.once([machine.build / "bin/gputrace", "report", env["GPUTRACE_DIR"]], {})
        return (
            usage,
            f"{duration(usage.cpu * SECOND)}, {megabytes(usage.memory)}",
            size_on_disk(env["GPUTRACE_DIR"]),
        )

    one, figures, trace = read(1)
    name = f"`report` on a PyTorch job with 8 workers ({megabytes(trace)})"
    row(name, "", figures, "", "2 s, 500 MB", one.cpu <= 2 and one.memory <= 500 * MB)
    ten, figures, trace = read(10)
    growth = max(ten.cpu / one.cpu, ten.memory / one.memory)
    row(
        f"The same on ten jobs ({megabytes(trace)})",
        "",
        figures,
        f"{growth:.1f} times",
        "linear",
        growth <= 10,
    )


def write_checkpoints(machine, seconds):
    """Also has the traces written back meanwhile, as the kernel does every half minute."""
    block = os.urandom(16 << 20)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with (machine.folder / "checkpoint").open("wb") as checkpoint:
            for _ in range(16):
                checkpoint.write(block)
            for path in machine.folder.glob("trace*/*/*.gpt"):
                with path.open("rb") as trace:
                    os.posix_fadvise(
                        trace.fileno(), 0, 0, os.POSIX_FADV_DONTNEED
                    )  # starts it, and does not wait
            os.fsync(checkpoint.fileno())


def checkpoint(machine):
    sides = [
        machine.start([machine.build / "bench/locks", "latencies"], env) for env in ({}, machine.traced())
    ]
    for process in sides:
        process.stdout.readline()
    write_checkpoints(machine, 8)
    figures = [map(float, process.communicate()[0].split()) for process in sides]
    machine.monitors_cpu()
    names = (
        "Lock and unlock during checkpoints, 99.9th percentile",
        "The same, worst",
        "The same, worst in a new thread",
    )
    for name, untraced, traced in zip(names, *figures):
        row(name, duration(untraced), duration(traced))


ROWS = {
    group.__name__: group for group in (lock, operations, python, training, start, size, report, checkpoint)
}
NEED_TORCH = {"training", "start", "size", "report"}


def main():
    build = Path(sys.argv[1]).resolve()
    chosen = sys.argv[2:] or os.environ.get("ROWS", "").split() or list(ROWS)
    if unknown := set(chosen) - set(ROWS):
        sys.exit(f"no rows called {', '.join(sorted(unknown))}; there are {', '.join(ROWS)}")
    print("| | Untraced | Traced | Added | Target |\n|---|--:|--:|--:|---|")
    for name in chosen:
        if name in NEED_TORCH and not TORCH:
            row(f"{name}: set TORCH_PYTHON to a Python with PyTorch")
            continue
        # Not in /tmp, which is often not on a disk.
        folder = Path(tempfile.mkdtemp(prefix="bench-", dir=build))
        try:
            ROWS[name](Machine(build, folder))
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
