"""Hangs in which output or new threads pass for progress, so that the trace alone has to tell."""

import time

import pytest
import watched
from harness import PYTHONS, ROOT, functions
from watched import await_true


def job(name, python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/restless.py", name]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "kind", "culprit", "says"),
    [
        ("reports_that_it_waits", "signaller-gone", "read_shards", "keeps timing out"),
        ("fails_beside_a_timer", "exit-blocked", "refresh_token", "starts another"),
    ],
)
def test_hang(bench, python, name, kind, culprit, says):
    trace, process = watched.start(bench, job(name, python))
    await_true(lambda: watched.text_of(trace, "monitor-*.json"))
    [finding] = await_true(trace.alarms, lambda: trace.text("report"))
    watched.end(bench, trace, process)
    assert (finding["kind"], finding["severity"]) == (kind, "warning")
    assert culprit in functions(*finding["culprits"]) and says in finding["summary"]


@pytest.mark.parametrize(
    "name",
    [
        "has_another_producer",
        "accepts_more_producers",
        "leaves_a_timer_in_charge",
    ],
)
def test_healthy_job(bench, name):
    trace, process = watched.start(bench, job(name))
    time.sleep(2)
    assert watched.end(bench, trace, process).alarms() == []


def test_a_daemon_timer_is_not_blamed_for_an_exit_that_awaits_an_upload(bench):
    trace, process = watched.start(bench, job("fails_beside_a_daemon_timer_and_an_upload"))
    time.sleep(2)
    alarms = await_true(lambda: watched.text_of(trace, "monitor-*.json") and trace.alarms())
    watched.end(bench, trace, process)
    assert [finding["kind"] for finding in alarms] == ["uncaught-exception"]
