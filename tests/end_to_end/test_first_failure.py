"""The rank that fails first is blamed, and not those that echo it."""

import sys

import pytest
from harness import ROOT, functions

LAUNCHERS = ["torchrun", "shell", "tee"]


def record(bench, fault, launcher):
    job = [sys.executable, "-B", ROOT / "tests/scenarios/python/launched.py", fault]
    script = 'ulimit -c 0; "$@" | tee' if launcher == "tee" else 'ulimit -c 0; exec "$@"'
    return bench.record(["sh", "-c", script, "sh", *job], {"LAUNCHER": launcher}, status=None)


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


def test_a_sweep_may_end_with_a_trial_that_fails(bench):
    assert record(bench, "raises", "sweep").alarms() == []


@pytest.mark.parametrize(
    ("last", "says"), [("1 / 0", "ZeroDivisionError"), ("exit(3)", "CalledProcessError")]
)
def test_a_failure_that_the_job_went_on_from_is_not_the_cause(bench, last, says):
    script = f"""
import subprocess, sys
subprocess.run([sys.executable, "-c", "import flash_attention"])
subprocess.run([sys.executable, "-c", {last!r}], check=True)
"""
    assert says in bench.record([sys.executable, "-c", script], status=1).alarm()["summary"]
