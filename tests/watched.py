"""Jobs under a monitor with a short GPUTRACE_STALL, followed through the files that it writes."""

import contextlib
import sys
import time
from pathlib import Path

from harness import PATIENCE, ROOT, functions

STALL = {"GPUTRACE_STALL": "0.3"}


def python_job(name, python=sys.executable):
    return [python, "-B", ROOT / "tests/scenarios/python/stalls.py", name]


def healthy_job(name, python=sys.executable):
    return [python, "-B", ROOT / "tests/scenarios/python/look_stalled.py", name]


def await_true(condition, explain=str):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.03)
    return found


def text_of(trace, pattern):
    """The monitor renames and deletes its files meanwhile."""
    text = ""
    for file in trace.path.glob(f"*/{pattern}"):
        with contextlib.suppress(FileNotFoundError):
            text += file.read_text()
    return text


def monitors_of(trace):
    def is_one(process):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            is_inspector = Path(f"/proc/{parent}/cmdline").read_bytes().split(b"\0") == words
        except OSError:
            return False
        return (
            words[1:2] == [b"monitor"] and words[2].startswith(bytes(trace.path) + b"/") and not is_inspector
        )

    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if is_one(process)]


def start(bench, command, env=None, **options):
    trace, env = bench.new_trace(STALL | (env or {}))
    return trace, bench.start(command, env, **options)


def await_verdict(trace, begins=("error", "warning")):
    """Until the monitor, unasked, has written an error or a warning."""
    await_true(
        lambda: text_of(trace, "verdict-*.txt").startswith(begins),
        lambda: trace.text("report") + text_of(trace, "monitor-*.log"),
    )


def await_snapshots(trace, count):
    """Or until it has found a stall in which nothing runs, after which it takes no more."""

    def has_enough():
        log = text_of(trace, "monitor-*.log")
        return log.count("] snapshot") >= count or "has stalled" in log

    await_true(has_enough)


def end(bench, trace, process):
    bench.kill(process)
    await_true(lambda: not monitors_of(trace))
    return trace


def record_stall(bench, command, env=None, severity=("error", "warning")):
    """A warning can come first, and give way to an error when a later snapshot shows more."""
    trace, process = start(bench, command, env)
    await_verdict(trace, severity)
    return end(bench, trace, process)


def check(trace, kind, culprits, says):
    finding = trace.alarm()
    assert finding["kind"] == kind, trace.text("report")
    assert set(culprits) <= functions(*finding["culprits"]), trace.text("report")
    assert says in finding["summary"]
    return finding


def check_silence(bench, command):
    trace, process = start(bench, command)
    await_snapshots(trace, 2)
    assert trace.alarms() == []
    assert end(bench, trace, process).alarms() == []
    assert not text_of(trace, "verdict-*.txt").startswith(("error", "warning"))
