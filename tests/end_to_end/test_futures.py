"""The exception that a future keeps, or that a clean-up holds back, is blamed for the wait that it leaves."""

import pytest
from harness import PYTHONS, PYTHONS_WITH_FUTURES, ROOT, functions
from watched import check, check_silence, record_stall


def job(name, python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/futures.py", name]


@pytest.mark.parametrize("python", PYTHONS_WITH_FUTURES)
@pytest.mark.parametrize(
    "name",
    [
        "producer_raises",
        "producer_raises_beside_heartbeat",
        "producer_raises_after_many_handled",
        "producer_raises_in_a_thread_pool",
        "producer_raises_in_a_process_pool",
        "producer_raises_in_a_process_executor",
        "event_is_never_set",
        "consumer_s_result_is_awaited_first",
    ],
)
def test_hang(bench, python, name):
    trace = record_stall(bench, job(name, python))
    check(trace, "signaller-gone", ["parse"], "shard 7 is corrupt")
    assert "task-failed" not in [finding["kind"] for finding in trace.findings()]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", ["leaves_the_pool_with_an_exception", "joins_in_finally"])
def test_an_exception_whose_clean_up_hangs(bench, python, name):
    finding = check(record_stall(bench, job(name, python)), "standstill", [], "shard 7 is corrupt")
    assert "parse" in functions(finding["culprits"][0])


@pytest.mark.parametrize("python", PYTHONS)
def test_futures_that_a_shutdown_has_cancelled_never_complete(bench, python):
    name = "awaits_cancelled_futures"
    finding = check(record_stall(bench, job(name, python)), "signaller-gone", [name], "as_completed")
    assert "cancel_futures" in finding["advice"]


def test_an_exception_that_has_been_dealt_with_is_not_mentioned(bench):
    assert "corrupt" not in record_stall(bench, job("hangs_in_a_fallback")).text("report")


def test_a_known_signaller_comes_before_a_task_that_never_signalled(bench):
    trace = record_stall(bench, job("unrelated_task_fails_before_another_hang"))
    assert "parse" not in functions(*check(trace, "signaller-gone", ["forget_sentinel"], "")["culprits"])


def test_an_exception_that_the_program_has_seen_is_not_blamed(bench):
    trace = record_stall(bench, job("failure_is_handled_before_another_hang"))
    assert "parse" not in functions(*check(trace, "signaller-gone", [], "Queue.join")["culprits"])


@pytest.mark.parametrize(
    "name",
    [
        "serves_after_a_failure",
        "awaits_its_handler_after_a_failure",
        "waits_for_the_next_round",
        "another_producer_is_slow",
        "waits_out_the_manager_s_timeout",
    ],
)
def test_healthy_job(bench, name):
    check_silence(bench, job(name))


def test_it_is_a_note_in_a_job_that_ends_well(bench):
    [note] = bench.record(job("nobody_asks")).findings()
    assert (note["kind"], note["severity"]) == ("task-failed", "note")
    assert note["summary"].endswith("\N{SNOWMAN}") and "parse" in functions(*note["culprits"])


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", ["all_are_asked_for", "asyncio_takes_the_outcome"])
def test_one_that_was_asked_for_is_forgotten(bench, python, name):
    assert bench.record(job(name, python)).findings() == []
