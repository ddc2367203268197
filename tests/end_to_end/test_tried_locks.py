"""A loop that tries a file lock and sleeps is a wait for that lock."""

import fcntl
import os
import sys

import pytest
import watched
from harness import ROOT


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/tried_locks.py", name]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("child_inherits_the_lock", "inherited the descriptor"),
        ("joins_a_child_under_flock", "in a loop of flock for the file lock on"),
        ("joins_a_child_under_lockf", "in a loop of lockf for the file lock on"),
    ],
)
def test_hang(bench, name, says):
    watched.check(watched.record_stall(bench, job(name), severity="error"), "file-lock-kept", [name], says)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_that_stays_locked(bench, journal):
    trace = watched.record_stall(bench, [*job("joins_a_child_in_a_transaction"), journal])
    finding = watched.check(trace, "file-lock-kept", ["joins_a_child_in_a_transaction"], "in SQLite for")
    assert finding["severity"] == "warning" and "Commit" in finding["advice"]


def test_a_slow_transaction_is_no_hang(bench):
    watched.check_silence(bench, [*job("is_slow_in_a_transaction"), "wal"])


def test_native_loop(bench):
    trace = watched.record_stall(bench, bench.scenario("stalls", "tries_an_inherited_lock"), severity="error")
    watched.check(trace, "file-lock-kept", ["tries_an_inherited_lock"], "inherited the descriptor")


def test_a_slow_holder_is_no_hang(bench):
    watched.check_silence(bench, job("waits_for_a_slow_download"))


def test_a_loop_with_a_deadline_is_no_deadlock(bench):
    trace, process = watched.start(bench, job("child_will_give_up"))
    watched.await_snapshots(trace, 3)
    assert "file-lock-kept" not in [
        finding["kind"] for finding in watched.end(bench, trace, process).findings()
    ]


def test_a_holder_outside_the_job_is_named_with_no_alarm(bench):
    with open(bench.folder / "index.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        trace, process = watched.start(bench, job("read_index"))
        watched.await_true(lambda: "has outside the job" in watched.text_of(trace, "snapshot-*"))
        [note] = watched.end(bench, trace, process).findings()
    assert note["severity"] == "note" and f"process {os.getpid()} has outside the job" in note["summary"]
