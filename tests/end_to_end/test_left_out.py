"""What the recorder misses of a job causes no alarm, and no text in output that the job reads."""

import sys

import pytest
from harness import ROOT
from watched import await_snapshots, check, end, record_stall, start, text_of

SMALLEST_CAP = {"GPUTRACE_MAX_SIZE": "1M"}


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/left_out.py", name]


@pytest.mark.parametrize(
    ("name", "env"),
    [
        ("awaits_a_child_without_the_recorder", {}),
        ("awaits_a_child_beyond_the_cap", SMALLEST_CAP),
        ("awaits_a_thread_beyond_the_cap", SMALLEST_CAP),
    ],
)
def test_one_that_is_not_recorded_may_end_a_wait(bench, name, env):
    trace, process = start(bench, job(name), env)
    await_snapshots(trace, 2)
    assert trace.alarms() == []
    assert end(bench, trace, process).alarms() == []
    assert not text_of(trace, "verdict-*.txt").startswith(("error", "warning"))


def test_an_untraced_child_that_lacks_the_memory_hides_no_hang(bench):
    name = "awaits_nobody_beside_a_child_without_the_recorder"
    check(record_stall(bench, job(name)), "standstill", [name], "")


def test_an_untraced_child_that_waits_too_hides_no_hang(bench):
    name = "awaits_a_child_beyond_the_cap_that_waits_too"
    trace = record_stall(bench, job(name), SMALLEST_CAP)
    check(trace, "standstill", [name], "")
    assert 2000 < trace.losses()["threads"] <= 2500


def test_a_deadlock_is_found_after_lock_orders_have_reached_the_cap(bench):
    """The cap is one that the orders' last chunk would just fill."""
    alone = bench.record(bench.scenario("many", "distinct_locks", 100_000), {"GPUTRACE_MAX_SIZE": "3M"})
    filled = sum(file.stat().st_size for file in alone.path.rglob("*.gpt"))
    command = bench.scenario("many", "distinct_locks_and_a_deadlock", 100_000)
    trace = record_stall(bench, command, {"GPUTRACE_MAX_SIZE": f"{filled // 1024 + 8}K"})
    check(trace, "deadlock", ["take_both"], "")
    assert set(trace.losses()) == {"size_cap", "order_facts"}


@pytest.mark.parametrize("stream", ["output", "terminal"])
def test_no_complaint_goes_into_output_that_the_job_captures(bench, stream):
    trace = bench.record(job(f"parses_the_{stream}_of_a_confined_child"))
    assert "could not write all of this run" in trace.text("report")


@pytest.mark.parametrize(
    "name",
    [
        "shares_stderr_with_a_confined_child",
        "captures_one_confined_child_and_not_the_next",
        "captures_a_forked_child_and_not_the_next",
    ],
)
def test_a_child_complains_to_the_job_s_own_stderr(bench, name):
    (line,) = bench.record(job(name)).process.stderr.splitlines()
    assert "File too large" in line
