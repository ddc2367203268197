"""A crash whose handler keeps the process alive is named as the crash that it is."""

import signal

import pytest
from harness import PYTHONS, functions
from watched import STALL, check, check_silence, python_job, record_stall


def job(bench, name):
    return bench.scenario("stuck_handlers", name)


@pytest.mark.parametrize(
    ("name", "culprit", "says"),
    [
        ("handler_sleeps", "write_record", "a null pointer"),
        ("handler_wants_a_held_lock", "average_loss", "it waits for mutex state_lock"),
        ("handler_allocates", "overrun_and_free", "the heap damaged: double free or corruption"),
        ("handler_faults_too", "average_loss", "SIGFPE"),
        ("handler_returns", "write_record", "the same fault each time"),
        ("worker_s_handler_sleeps", "write_record", "kept the process alive"),
    ],
)
def test_crash(bench, name, culprit, says):
    trace = record_stall(bench, job(bench, name))
    first = trace.alarms()[0]
    assert (first["kind"], first["severity"]) == ("crash", "error"), trace.text("report")
    assert says in first["summary"] and f" in {culprit} (" in first["summary"]
    assert not {"await_debugger", "log_crash", "allocate_for_backtrace"} & functions(*first["culprits"])


@pytest.mark.parametrize("python", PYTHONS)
def test_a_handler_in_python_never_runs(bench, python):
    trace = record_stall(bench, python_job("handles_segfaults", python))
    assert "faulthandler" in check(trace, "crash", ["handles_segfaults"], "a null pointer")["advice"]


def test_a_slow_handler_s_crash_is_told_once(bench):
    trace = bench.record(job(bench, "handler_is_only_slow"), STALL, status=-signal.SIGSEGV)
    assert "alive" not in check(trace, "crash", ["write_record"], "a null pointer")["summary"]


def test_a_watchdog_s_abort_hides_no_hang(bench):
    check(record_stall(bench, job(bench, "watchdog_aborts_a_deadlock")), "self-deadlock", ["log_crash"], "")


@pytest.mark.parametrize("name", ["parks_at_a_protected_page", "pauses_in_another_handler"])
def test_healthy_job(bench, name):
    check_silence(bench, job(bench, name))
