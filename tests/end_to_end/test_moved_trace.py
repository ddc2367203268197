"""A trace that is moved while its job runs."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, Trace, functions
from watched import STALL, await_true, await_verdict, monitors_of, text_of

JOB = [sys.executable, "-B", ROOT / "tests/scenarios/python/moved_trace.py"]


def move_and_go_on(bench, trace, process):
    moved = Trace(bench, trace.path.rename(bench.folder / "trace moved"))
    process.stdin.write("\n")
    process.stdin.flush()
    return moved


@pytest.mark.parametrize("storage", ["off", "local"])
def test_a_job_and_its_monitor_go_on_in_the_new_place(bench, storage):
    local = bench.folder / storage if storage == "local" else storage
    trace, env = bench.new_trace(STALL | {"GPUTRACE_LOCAL": local})
    process = bench.start([*JOB, "hangs"], env, stdin=subprocess.PIPE)
    bench.await_line(process)
    await_true(lambda: "watching" in text_of(trace, "monitor-*.log"))
    moved = move_and_go_on(bench, trace, process)
    await_verdict(moved)
    assert "leave_locked" in functions(*moved.alarm()["culprits"])
    assert "/proc/self" not in text_of(moved, "verdict-*.txt")
    assert (moved.calls()["pthread_create"]["count"], moved.losses()) == (21, {})
    assert len({event["pid"] for event in moved.events()}) >= 3
    assert not trace.path.exists()
    bench.kill(process)
    await_true(lambda: not monitors_of(trace))


def test_gputrace_run_names_the_new_place(bench):
    trace = Trace(bench, bench.folder / "trace")
    command = [bench.build / "bin/gputrace", "run", "-o", trace.path, "--", *JOB, "ends"]
    process = bench.start(command, STALL, stdin=subprocess.PIPE)
    bench.await_line(process)
    await_true(lambda: '"image"' in text_of(trace, "monitor-*.json"))
    moved = move_and_go_on(bench, trace, process)
    assert process.communicate()[1] == f"gputrace: no errors or warnings; the trace is in {moved.path}\n"
    assert not trace.path.exists()


def test_a_monitor_that_starts_after_the_move_finds_it(bench):
    trace, env = bench.new_trace(STALL)
    script = 'echo ready; read -r _; "$@"; true'
    process = bench.start(["sh", "-c", script, "sh", *JOB, "hangs"], env, stdin=subprocess.PIPE)
    bench.await_line(process)
    moved = move_and_go_on(bench, trace, process)
    bench.await_line(process)
    process.stdin.write("\n")
    process.stdin.flush()
    await_verdict(moved)
    assert not trace.path.exists()


def test_gputrace_run_watches_a_folder_that_is_deleted_and_made_again(bench):
    trace = Trace(bench, bench.folder / "trace")
    script = ["sh", "-c", 'read -r _; "$@"; true', "sh", *JOB, "hangs"]
    command = [bench.build / "bin/gputrace", "run", "-o", trace.path, "--", *script]
    process = bench.start(command, STALL, stdin=subprocess.PIPE)
    await_true(lambda: "watching" in text_of(trace, "monitor-*.log"))
    await_true(lambda: shutil.rmtree(trace.path, ignore_errors=True) or not trace.path.exists())
    process.stdin.write("\n\n")
    process.stdin.flush()
    await_verdict(trace)


def test_a_new_run_of_the_same_name_does_not_follow(bench):
    trace, env = bench.new_trace({"GPUTRACE_LOCAL": bench.folder / "local", "GPUTRACE_RUN": "same"})
    bench.start([*JOB, "ends"], env, stdin=subprocess.PIPE)
    await_true(lambda: "watching" in text_of(trace, "monitor-*.log"))
    moved = trace.path.rename(bench.folder / "trace moved")
    await_true(
        lambda: any(link.resolve().parent == moved for link in bench.folder.glob("local/*/*/*/destination"))
    )
    bench.untraced(["sh", "-c", "exit 7"], env)
    assert "status 7" in trace.text("report")


def test_a_child_that_is_given_another_folder_records_there(bench):
    other = Trace(bench, bench.folder / "trace-other")
    bench.record(["sh", "-c", f"GPUTRACE_DIR={other.path} env true; true"])
    assert list(other.path.rglob("*.gpt"))
