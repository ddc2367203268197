"""A timeout is blamed on whoever was awaited."""

import os
import signal
import sys

import pytest
import watched
from harness import PATIENCE, ROOT, functions
from watched import await_true, check, text_of


def job(*arguments):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/timeouts.py", *arguments]


def time_out(bench, trace, process, pid):
    """Once the monitor has seen the wait last."""
    await_true(
        lambda: (
            text_of(trace, "monitor-*.log").count(" taken") >= 2
            or "has stalled" in text_of(trace, "monitor-*.log")
        )
    )
    os.kill(pid, signal.SIGURG)
    assert process.wait(PATIENCE) == 1
    return watched.end(bench, trace, process)


def test_a_data_loader_s_timeout_blames_the_worker_that_has_the_batch(bench):
    trace, process = watched.start(bench, job("loader_times_out"))
    finding = check(
        time_out(bench, trace, process, process.pid), "uncaught-exception", ["load_audio"], "timed out"
    )
    assert len(finding["culprits"]) == 1 and "await_a_batch" in functions(*finding["victims"])


def test_another_exception_at_that_wait_does_not(bench):
    trace, process = watched.start(bench, job("loader_fails_otherwise"))
    finding = time_out(bench, trace, process, process.pid).alarm()
    assert "load_audio" not in functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("name", "culprit"),
    [
        ("result_times_out", "load_audio"),
        ("task_is_lost", "decode"),
        ("future_times_out_beside_another_executor", "nap"),
        ("first_stage_is_stuck", "read_shards"),
        ("asks_for_one_too_many", "asks_for_one_too_many"),
    ],
)
def test_a_timeout_has_one_culprit(bench, name, culprit):
    (blamed,) = bench.record(job(name), watched.STALL, status=1).alarm()["culprits"]
    assert culprit in functions(blamed)


def test_a_data_loader_s_error_gives_way_to_its_worker_s(bench):
    assert "ValueError" in bench.record(job("loader_s_worker_raises"), status=1).alarm()["summary"]


def await_note_of_ranks(trace):
    await_true(
        lambda: "rank-awaited" in [finding["kind"] for finding in trace.findings()],
        lambda: trace.text("report"),
    )


def test_a_collective_s_timeout_blames_the_rank_that_was_at_work(bench):
    trace, process = watched.start(bench, job("launch", "evaluate"))
    waiter = int(bench.await_line(process))
    await_note_of_ranks(trace)
    finding = check(
        time_out(bench, trace, process, waiter), "rank-absent", ["evaluate"], "was at work in evaluate"
    )
    assert "sync" in functions(*finding["victims"]) - functions(*finding["culprits"])


def test_a_rank_may_wait_for_its_server_s_next_request(bench):
    trace, process = watched.start(bench, job("launch", "serve"))
    bench.await_line(process)
    await_true(lambda: "has stalled" in text_of(trace, "monitor-*.log"))
    await_note_of_ranks(trace)
    assert watched.end(bench, trace, process).alarms() == []


def test_a_server_does_not_excuse_a_wait_at_another_queue(bench):
    trace = watched.record_stall(bench, job("launch", "serve_beside_a_prefetcher"))
    check(trace, "rank-absent", ["serve_beside_a_prefetcher"], "rank 0")
