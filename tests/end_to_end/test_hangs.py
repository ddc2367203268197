"""Real hangs, killed with SIGKILL and then explained."""

import json
import sys

import pytest
from harness import ROOT, functions


def named(name, *parties):
    """Whether a stack has this function, whatever its template arguments."""
    return any(function.partition("<")[0] == name for function in functions(*parties))


@pytest.mark.parametrize(
    ("scenario", "kind", "culprits", "says"),
    [
        ("rwlock_cycle", "deadlock", ["forwards", "backwards"], "rwlock"),
        ("spin_lock_cycle", "deadlock", ["forwards", "backwards"], "spin lock"),
        ("semaphore_cycle", "deadlock", ["forwards", "backwards"], "semaphore"),
        ("shared_mutex_cycle", "deadlock", ["forwards", "backwards"], "process"),
        ("named_semaphore_cycle", "deadlock", ["named_semaphore_peer", "leave_locked"], "/gputrace-test-"),
        ("join_under_lock", "deadlock", ["need", "leave_locked"], "join"),
        ("wait_for_children_under_lock", "deadlock", ["need", "leave_locked"], "child process"),
        ("condition_under_outer_lock", "deadlock", ["wait_holding_outer", "need"], "condition variable"),
        ("reader_behind_writer", "deadlock", ["read_twice", "queue_writer"], "queued writer"),
        ("relock", "self-deadlock", ["leave_locked", "need"], "first_lock"),
        ("relock_after_fork", "self-deadlock", ["leave_locked", "start_worker"], "before the fork"),
        ("relock_semaphore", "self-deadlock", ["leave_locked", "need"], "semaphore"),
        ("upgrade", "self-deadlock", ["need"], "for writing"),
        ("relock_in_signal_handler", "self-deadlock", ["leave_locked", "need"], "already took"),
        ("holder_exited_long_ago", "lock-holder-exited", ["leave_locked"], "exited"),
        ("holder_of_many_exited", "lock-holder-exited", ["leave_locked"], "exited"),
        ("holder_cancelled", "lock-holder-exited", ["leave_locked"], "exited"),
        ("holder_cancelled_in_condition_wait", "lock-holder-exited", ["wait_with_no_cleanup"], "exited"),
        ("busy_holder_process_killed", "lock-holder-exited", ["need"], "SIGKILL"),
        ("holder_process_killed", "lock-holder-exited", ["leave_locked"], "SIGKILL"),
        ("fork_races_with_lock", "lock-inherited-across-fork", ["need", "start_worker"], "fork"),
    ],
)
def test_the_cause_is_named(bench, scenario, kind, culprits, says):
    finding = bench.record_hang(bench.scenario("hangs", scenario)).alarm()
    assert (finding["kind"], finding["severity"]) == (kind, "error")
    assert says in finding["summary"]
    assert [name for name in culprits if not named(name, *finding["culprits"])] == []


def test_bystanders_are_victims_and_idle_threads_are_left_out(bench):
    trace = bench.record_hang(bench.scenario("hangs", "mutex_cycle"), victims=2)
    finding = trace.alarm()
    assert len(finding["culprits"]) == 2
    assert named("forwards", *finding["culprits"]) and named("backwards", *finding["culprits"])
    assert named("need", *finding["victims"]) and not named("need", *finding["culprits"])
    assert not named("idle", *finding["culprits"], *finding["victims"])

    text = trace.text("report")
    assert text.startswith("error: Deadlock") and "mutex second_lock" in text
    assert "| b.lock();" in text
    assert "\x1b" not in text and r"\x1b[31mloader" in text

    graph = trace.json("locks")
    assert [edge["on_cycle"] for edge in graph["edges"]] == [True, True]
    assert len(graph["waits"]) == 3


def test_the_fork_to_blame_is_the_one_that_left_the_holder_behind(bench):
    trace = bench.record_hang(bench.scenario("hangs", "held_at_fork_of_grandparent"), victims=3)
    holder, forker = trace.alarm()["culprits"]
    root = trace.json("report")["run"]["processes"][0]["pid"]
    assert named("leave_locked", holder) and holder["pid"] == root
    assert named("start_worker", forker) and forker["tid"] == root


def test_the_python_example(bench):
    trace = bench.record_hang([sys.executable, ROOT / "docs/examples/hang.py"], victims=1)
    finding = trace.alarm()
    assert finding["kind"] == "deadlock"
    assert {"store_episode", "update_policy"} <= functions(*finding["culprits"])


@pytest.mark.parametrize(
    "scenario",
    [
        "contended_locks",
        "contended_across_processes",
        "short_threads_and_children",
        "waits_for_a_signal",
        "jumps_out_of_a_wait",
        "slow_holder",
        "lock_renewed_after_fork",
        "robust_mutex_recovered",
    ],
)
def test_killing_a_healthy_job_is_no_finding(bench, scenario):
    for delay in (0, 0.003, 0.011, 0.05):
        trace = bench.record_until_ready(bench.scenario("busy", scenario), then=delay)
        assert [finding["kind"] for finding in trace.findings()] == ["killed"]


@pytest.mark.parametrize("scenario", ["contended_locks", "contended_across_processes"])
def test_reading_a_running_job_invents_nothing(bench, scenario):
    trace, env = bench.new_trace()
    bench.await_line(bench.start(bench.scenario("busy", scenario), env))
    for _ in range(15):
        assert [finding["kind"] for finding in trace.findings()] == ["still-running"]


def test_a_wait_behind_a_live_holder_is_a_note_that_names_it(bench):
    trace = bench.record_until(bench.scenario("busy", "slow_holder"), lambda t: t.findings()[0]["culprits"])
    (note,) = trace.findings()
    assert note["severity"] == "note" and "compile_lock" in note["summary"]
    assert named("slow_holder", *note["culprits"])


def test_a_moved_trace_reads_the_same(bench):
    trace = bench.record_hang(bench.scenario("hangs", "relock"))
    before = trace.findings()
    moved = trace.path.rename(bench.folder / "elsewhere")
    assert json.loads(bench.gputrace("report", moved, "--json").stdout)["findings"] == before
