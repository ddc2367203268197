"""What a GIL would have ordered. These pass with one too, but need a free-threaded build to race."""

import pytest
from harness import PYTHONS, ROOT, functions

SCRIPT = ROOT / "tests/scenarios/python/parallel.py"
pytestmark = pytest.mark.parametrize("python", PYTHONS)


@pytest.mark.parametrize(
    "name",
    [
        "fresh_locks",
        "failures_are_asked_for",
        "catcher_returns_meanwhile",
        "traceback_is_trimmed_meanwhile",
        "exception_has_no_arguments",
    ],
)
def test_a_healthy_job_has_no_finding_and_loses_nothing(bench, python, name):
    trace = bench.record([python, "-B", SCRIPT, name])
    assert (trace.findings(), trace.losses()) == ([], {})


def test_odd_parts_of_an_exception_do_no_harm(bench, python):
    assert "gone" in bench.record([python, "-B", SCRIPT, "exception_has_odd_parts"]).text("report")


@pytest.mark.parametrize("name", ["classes_see_no_look_up", "exits_late_in_a_subinterpreter"])
def test_it_runs_as_it_does_untraced(bench, python, name):
    command = [python, "-B", SCRIPT, name]
    assert bench.record(command).process.stdout == bench.untraced(command).stdout


def test_a_lock_keeps_its_holder_through_contention(bench, python):
    finding = bench.record_hang([python, "-B", SCRIPT, "deadlock_after_contention"]).alarm()
    assert finding["kind"] == "deadlock" and {"forwards", "backwards"} <= functions(*finding["culprits"])


def test_every_death_is_recorded(bench, python):
    trace = bench.record([python, "-B", SCRIPT, "threads_die_together"])
    (finding,) = trace.findings()
    (raiser,) = finding["culprits"]
    assert len(raiser["other_tids"]) == 79 and "fail_together" in functions(raiser)
    assert trace.losses() == {}


def test_each_thread_has_the_right_line(bench, python):
    events = bench.record([python, "-B", SCRIPT, "crowd_grows"]).events("--call", "pthread_spin_init")
    (line,) = {next(frame["line"] for frame in event["stack"] if "python" in frame) for event in events}
    assert len(events) == 2000 and "pthread_spin_init" in SCRIPT.read_text().splitlines()[line - 1]
