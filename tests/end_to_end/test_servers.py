"""A thread that waits for clients hides only the hangs that a client could end."""

import signal

import pytest
import watched
from harness import PYTHONS, ROOT, functions
from watched import STALL, check, check_silence, record_stall

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/servers.py", name]


@pytest.mark.parametrize("name", ["forgets_task_done", "forgets_task_done_beside_accept"])
def test_hang(bench, python, name):
    trace = record_stall(bench, job(python, name))
    assert check(trace, "standstill", ["submit", "skip_odd_items"], "clients")["severity"] == "warning"


@pytest.mark.parametrize(
    "name",
    [
        "awaits_requests_after_a_warm_up",
        "awaits_an_approval",
        "hands_work_out_to_clients",
        "serves_prefetched_items",
    ],
)
def test_healthy_job(bench, python, name):
    check_silence(bench, job(python, name))


@pytest.mark.parametrize("name", ["generator_dies_midway", "generator_dies_at_once"])
def test_a_request_is_stranded_while_the_server_works_on(bench, python, name):
    trace = bench.record_until_ready(job(python, name), STALL)
    assert "stream" in functions(*check(trace, "signaller-gone", ["generate"], "started for it")["victims"])


@pytest.mark.parametrize(
    "name",
    ["request_dies_beside_a_shared_consumer", "task_idles_after_its_helper_died", "batcher_has_a_slow_twin"],
)
def test_a_consumer_outlives_a_thread_that_dies(bench, python, name):
    assert bench.record_until_ready(job(python, name), STALL).alarms() == []


def test_a_request_is_stranded_by_the_only_batcher(bench, python):
    trace = bench.record_until_ready(job(python, "batcher_dies"), STALL)
    assert "predict" in functions(*check(trace, "signaller-gone", ["run_batches"], "its requests")["victims"])


def test_requests_that_keep_failing_for_want_of_descriptors_are_an_error(bench, python):
    trace = bench.record_until_ready(job(python, "leaks_until_requests_fail"), STALL)
    assert check(trace, "limit-exhausted", ["keep_upload"], "had piled up")["severity"] == "error"


def test_a_leak_is_still_noted_once_the_server_is_idle(bench, python):
    def notes():
        return [found for found in trace.findings() if found["summary"].startswith("Possible leak")]

    trace, process = watched.start(bench, job(python, "leaks_until_it_is_idle"), {"GPUTRACE_HEAP": "1"})
    watched.await_true(lambda: watched.text_of(trace, "monitor-*.json"))
    [note] = watched.await_true(notes, lambda: trace.text("report"))
    watched.end(bench, trace, process)
    assert (note["kind"], note["severity"]) == ("host-memory-leak", "note")
    assert "remember" in functions(*note["culprits"])


def test_a_worker_s_hang_outlasts_its_replacement(bench, python):
    trace, process = watched.start(bench, job(python, "replaces_a_stuck_worker"))
    watched.await_verdict(trace, "error")
    process.send_signal(signal.SIGUSR1)
    assert process.wait() == 0
    watched.await_true(lambda: not watched.monitors_of(trace))
    assert "handle_request" in functions(*trace.alarm()["culprits"])


def test_an_idle_loop_that_counts_its_ticks_is_not_said_to_be_at_work(bench, python):
    trace, process = watched.start(bench, job(python, "counts_ticks"))
    watched.await_snapshots(trace, 3)
    (note,) = watched.end(bench, trace, process).findings()
    assert note["severity"] == "note" and "was at work" not in note["summary"]
