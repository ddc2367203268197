"""Locks that are kept by a program, a built-in object or a function that has returned."""

import sys

import pytest
from harness import ROOT, functions
from watched import check, record_stall


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/kept_locks.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprits", "says"),
    [
        ("program_inherits_a_file_lock", "file-lock-kept", ["start_sidecar"], "inherited"),
        ("wrapped_program_inherits_a_file_lock", "file-lock-kept", ["start_sidecar"], "inherited"),
        ("crosses_a_file_lock_with_another", "file-lock-kept", ["compact", "write_shard"], "Deadlock over"),
        ("joins_a_queue", "worker-died", ["<lambda>"], "multiprocessing.JoinableQueue.join"),
        ("handler_retakes_a_shared_lock", "self-deadlock", ["apply_step"], "already took"),
        ("awaits_a_worker_that_it_has_terminated", "signaller-gone", ["run_trial"], "SIGTERM"),
        ("retakes_beside_a_fellow", "self-deadlock", ["retake"], ""),
        ("leaks_beside_a_fellow", "lock-holder-exited", ["leave_early"], ""),
    ],
)
def test_hang(bench, name, kind, culprits, says):
    check(record_stall(bench, job(name)), kind, culprits, says)


def test_a_cycle_that_a_leak_has_caused_blames_that_first(bench):
    finding = check(record_stall(bench, job("joins_after_a_leak")), "deadlock", [], "has returned without")
    assert "find_entry" in functions(finding["culprits"][0])


def test_a_helper_that_locks_for_its_caller_is_no_leak(bench):
    finding = check(record_stall(bench, job("crosses_locks_through_a_helper")), "deadlock", ["move"], "")
    assert "one order" in finding["advice"] and "without releasing" not in finding["summary"]


def test_the_generated_code_of_a_value_is_not_the_program_s(bench):
    finding = check(record_stall(bench, job("crosses_values")), "deadlock", ["add_up"], "in add_up (")
    assert "getvalue" not in finding["summary"]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="its lock is a semaphore only up to Python 3.12")
def test_a_file_s_lock_is_not_called_a_semaphore(bench):
    trace = record_stall(bench, job("forks_during_a_write"))
    check(trace, "lock-inherited-across-fork", ["log"], "inside a built-in object")


@pytest.mark.parametrize(("gates", "severity"), [("one_semaphore", "note"), ("two_semaphores", "warning")])
def test_a_semaphore_can_be_the_gate_of_an_inversion(bench, gates, severity):
    (finding,) = bench.record(job(f"inverts_behind_{gates}")).findings()
    assert (finding["kind"], finding["severity"]) == ("lock-order-inversion", severity)


def test_a_terminated_worker_that_is_no_producer_is_not_blamed(bench):
    trace = record_stall(bench, job("awaits_too_much_after_terminating_a_watcher"))
    assert "run_trial" not in functions(*check(trace, "signaller-gone", ["fill"], "")["culprits"])


DECORATED = """
import os, signal, threading, time
lock = threading.Lock()
def synchronized(method):
    def wrapper():
        with lock:
            method()
    return wrapper
def start_refresher(): threading.Thread(target=synchronized(lambda: time.sleep(300))).start()
start_refresher()
while not lock.locked(): time.sleep(0.01)
child = os.fork()
signal.alarm(300)
os.wait() if child else synchronized(print)()
"""


def test_a_holder_that_is_only_in_a_decorator_is_shown_by_its_start(bench):
    finding = bench.record_hang([sys.executable, "-c", DECORATED]).alarm()
    assert finding["kind"] == "lock-inherited-across-fork"
    assert "start_refresher" in functions(*finding["culprits"])
