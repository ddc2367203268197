"""A thread that keeps saying that it waits is not at work."""

import time

import pytest
from harness import PYTHONS, ROOT
from watched import check, end, record_stall, start, text_of


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/narrated.py", name]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "kind", "severity", "culprit"),
    [
        ("polls_a_child_at_a_full_pipe", "pipe-deadlock", "error", "follow"),
        ("joins_a_worker_at_a_full_queue", "pipe-deadlock", "error", "join_aloud"),
        ("polls_a_pool_whose_worker_died", "worker-died", "error", "decode"),
        ("joins_a_starved_thread", "signaller-gone", "error", "prefetch"),
        ("awaits_a_dead_loader", "signaller-gone", "error", "prefetch"),
        ("times_out_at_a_dead_producer_s_queue", "signaller-gone", "error", "prefetch"),
        ("times_out_beside_a_thread_that_logs", "signaller-gone", "error", "prefetch"),
        ("times_out_on_a_child_at_a_full_pipe", "pipe-deadlock", "error", "wait_in_turns"),
        ("times_out_on_a_starved_task", "standstill", "error", "fan_out"),
        ("breaks_once_a_dead_loader_is_ready", "signaller-gone", "error", "prefetch"),
        ("sifts_futures_of_a_starved_task", "standstill", "error", "consume"),
        ("flushes_a_dead_thread_s_queue", "poll", "warning", "prefetch"),
        ("retries_a_lock_of_a_dead_thread", "lock-holder-exited", "error", "begin"),
        ("task_dies_beside_a_ticking_one", "signaller-gone", "error", "fetch"),
        ("task_starves_beside_a_ticking_one", "standstill", "error", "train"),
        ("polls_and_logs_nothing", "poll", "warning", "polls_and_logs_nothing"),
        ("polls_a_flag_of_a_dead_loader", "poll", "warning", "polls_a_flag_of_a_dead_loader"),
        ("polls_a_future_at_an_abandoned_queue", "poll", "warning", "polls_a_future_at_an_abandoned_queue"),
    ],
)
def test_hang(bench, python, name, kind, severity, culprit):
    trace = record_stall(bench, job(python, name), severity=severity)
    assert check(trace, kind, [culprit], "")["severity"] == severity


@pytest.mark.parametrize("python", PYTHONS)
def test_a_silent_loop_that_sifts_its_threads(bench, python):
    if bench.untraced([python, "-c", "import sys; print(sys.abiflags)"]).stdout.startswith("t"):
        pytest.skip("a stated limit: with no GIL, a list that is built anew passes for work")
    check(record_stall(bench, job(python, "sifts_threads_that_lack_a_sentinel")), "poll", ["consume"], "")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "name",
    [
        "polls_a_sleeping_child",
        "joins_a_working_thread",
        "times_out_on_a_working_task",
        "awaits_a_slow_loader",
        "awaits_a_file_from_outside",
        "takes_from_a_slow_producer",
        "reports_for_ever",
        "follows_a_remote_job",
        "follows_a_remote_job_after_a_thread_died",
        "is_paused_until_a_signal",
        "task_sleeps_beside_a_ticking_one",
        "timer_is_set_beside_a_ticking_task",
    ],
)
def test_healthy_job(bench, python, name):
    trace, process = start(bench, job(python, name))
    time.sleep(2.5)  # no snapshot is kept of most of these, so there is none to wait for
    assert trace.alarms() == []
    assert end(bench, trace, process).alarms() == []
    assert not text_of(trace, "verdict-*.txt").startswith(("error", "warning"))
