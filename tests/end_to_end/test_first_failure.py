"""The rank that fails first is blamed, and not those that echo it."""

import sys

import pytest
from harness import ROOT, functions

LAUNCHERS = ["torchrun", "shell", "careless"]


def record(bench, fault, launcher):
    job = [sys.executable, "-B", ROOT / "tests/scenarios/python/launched.py", fault]
    return bench.record(
        ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *job], {"LAUNCHER": launcher}, status=None
    )


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("fault", ["raises", "raises_and_aborts_at_exit"])
def test_its_exception(bench, fault, launcher):
    finding = record(bench, fault, launcher).alarm()
    assert (finding["kind"], finding["severity"]) == ("uncaught-exception", "error")
    assert "KeyError in load_batch" in finding["summary"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("fault", "says"), [("is_killed", "SIGKILL"), ("stops_early", "exited with status 0")]
)
def test_its_end(bench, fault, says, launcher):
    finding = record(bench, fault, launcher).alarm()
    assert says in finding["summary"] and finding["severity"] == "error"
    assert "all_reduce" not in functions(*finding["culprits"])
    assert fault == "stops_early" or fault in functions(*finding["culprits"])


@pytest.mark.parametrize("launcher", ["torchrun", "shell"])
def test_a_preemption_is_no_fault(bench, launcher):
    assert record(bench, "is_preempted", launcher).alarms() == []
