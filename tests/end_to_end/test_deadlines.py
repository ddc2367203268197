"""A thread that will act once enough time has passed keeps a job from being called stuck."""

import pytest
from harness import PYTHONS, ROOT
from watched import check, check_silence, record_stall


def job(python, *names):
    return [python, "-B", ROOT / "tests/scenarios/python/deadlines.py", *names]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("main", "helper"),
    [
        ("await_reply", "sends_batch_on_timeout"),
        ("await_reply", "sends_batch_when_it_is_old"),
        ("await_reply", "sleeps_until_deadline"),
        ("call", "sleeps_until_deadline"),
        ("leave", "sleeps_until_deadline"),
    ],
)
def test_healthy_job(bench, python, main, helper):
    check_silence(bench, job(python, main, helper))


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("helper", ["times_out_in_vain", "only_tries_again"])
def test_an_idle_consumer_hides_no_hang(bench, python, helper):
    check(
        record_stall(bench, job(python, "await_reply", helper)),
        "standstill",
        ["await_reply"],
        "Future.result",
    )


def test_a_poll_with_a_timeout_is_still_a_poll(bench):
    trace = record_stall(bench, job(PYTHONS[0], "call", "polls_with_a_timeout"))
    check(trace, "poll", ["polls_with_a_timeout"], "polling")
