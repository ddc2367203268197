"""A thread that waits for clients hides only the hangs that a client could end."""

import pytest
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
    "name", ["request_dies_beside_a_shared_consumer", "task_idles_after_its_helper_died"]
)
def test_a_consumer_outlives_a_thread_that_dies(bench, python, name):
    assert bench.record_until_ready(job(python, name), STALL).alarms() == []
