"""A thread that waits for clients hides only the hangs that a client could end."""

import pytest
from harness import PYTHONS, ROOT
from watched import check, check_silence, record_stall

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/servers.py", name]


@pytest.mark.parametrize("name", ["forgets_task_done", "forgets_task_done_beside_accept"])
def test_hang(bench, python, name):
    trace = record_stall(bench, job(python, name))
    assert check(trace, "standstill", ["submit", "skip_odd_items"], "clients")["severity"] == "warning"


@pytest.mark.parametrize(
    "name", ["awaits_requests_after_a_warm_up", "awaits_an_approval", "hands_work_out_to_clients"]
)
def test_healthy_job(bench, python, name):
    check_silence(bench, job(python, name))
