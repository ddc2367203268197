"""A fault is named through the wrappers, retries and handlers that stand between it and the user."""

import subprocess

import pytest
from harness import PYTHONS, ROOT, functions
from watched import STALL, check, check_silence, record_stall

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/disguises.py", name]


@pytest.mark.parametrize(
    "name",
    ["raises_from_it", "raises_while_handling_it", "meets_it_in_a_task_group", "gives_up_after_retries"],
)
def test_a_limit(bench, python, name):
    if "group" in name and subprocess.run([python, "-c", "ExceptionGroup"], check=False).returncode != 0:
        pytest.skip("from Python 3.11")
    check(bench.record(job(python, name), status=1), "limit-exhausted", ["open_shard"], "descriptors")


def test_a_semaphore_that_is_refused(bench, python):
    trace = bench.record(job(python, "meets_it_in_a_semaphore"), status=1)
    victims = check(trace, "limit-exhausted", ["open_shard"], "descriptors")["victims"]
    assert "was refused sem_open" in [victim["role"] for victim in victims]


def test_endless_retries(bench, python):
    trace = bench.record_until_ready(job(python, "retries_for_ever"), STALL)
    check(trace, "limit-exhausted", ["open_shard"], "refused ever since")


def test_a_wrapped_exception_is_shown(bench, python):
    trace = bench.record(job(python, "wraps_another_error"), status=1)
    check(
        trace, "uncaught-exception", ["parse_label"], "step failed. Its cause was ValueError in parse_label"
    )


def test_what_another_caller_closes_hides_no_leak(bench, python):
    check(
        bench.record(job(python, "leaks_beside_each_epoch_s_shards")), "descriptor-leak", ["open_shard"], ""
    )


@pytest.mark.parametrize("name", ["has_a_faulty_fallback", "probes_and_then_slips"])
def test_a_fault_of_the_program_s_own_comes_first(bench, python, name):
    first = bench.record(job(python, name), status=1).alarms()[0]
    assert first["kind"] == "uncaught-exception" and "parse_label" in functions(*first["culprits"])


def test_a_refusal_before_a_sleep_is_no_error(bench, python):
    check_silence(bench, job(python, "does_without_and_sleeps"))


@pytest.mark.parametrize("name", ["refreshes_a_bounded_cache", "needs_no_more_of_its_readers"])
def test_healthy_job(bench, python, name):
    assert bench.record(job(python, name)).alarms() == []


@pytest.mark.parametrize("name", ["sets_its_own_event_in_a_handler", "takes_its_semaphore_in_a_handler"])
def test_a_handler_waits_for_what_it_has_interrupted(bench, python, name):
    check(record_stall(bench, job(python, name)), "self-deadlock", ["on_term", name], "itself")


def test_timeouts_do_not_hide_a_dead_holder(bench, python):
    trace = bench.record_until_ready(job(python, "polls_a_dead_reader_s_queue"), STALL)
    check(trace, "lock-holder-exited", ["take_one"], "SIGKILL")
