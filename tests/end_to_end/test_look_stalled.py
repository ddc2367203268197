"""Healthy jobs that seem to make no progress get no alarm."""

import time

import pytest
import watched
from harness import PYTHONS, functions
from watched import check_silence, healthy_job


@pytest.mark.parametrize(
    "scenario",
    [
        "computes",
        "is_signalled_through_another_opening",
        "spins_for_a_computation",
        "counts_under_lock",
        "works_in_steps",
        "launches_work",
        "serves",
        "sleeps",
        "hands_over_a_semaphore",
        "joins_thread_in_sigwait",
        "joins_thread_that_awaits_the_handler",
        "joins_thread_that_awaits_ctrl_c",
        "polls_the_handler_s_flag",
        "times_out_until_the_handler",
        "times_out_until_a_deadline",
        "looks_for_work_at_each_timeout",
        "asks_the_time_through_a_helper",
        "accepts_without_blocking",
        "joins_thread_that_awaits_a_timer",
    ],
)
def test_healthy_native_job(bench, scenario):
    check_silence(bench, bench.scenario("look_stalled", scenario))


def test_a_loop_in_a_python_that_cannot_be_read(bench):
    command = [PYTHONS[0], "-c", "import time\nfor step in range(1000): time.sleep(0.05)"]
    check_silence(bench, ["env", "GPUTRACE_SKIP=python", *command])


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "job",
    [
        "counts",
        "counts_in_attribute",
        "counts_in_nested_attribute",
        "sums_in_nested_list",
        "appends_to_text",
        "advances_a_generator",
        "computes_in_native_code",
        "works_in_steps",
        "waits_out_the_time",
        "keeps_alive",
        "awaits_termination",
        "awaits_its_signal_handler",
        "polls_for_slow_child",
        "polls_for_a_listener",
        "serves_beside_heartbeat",
        "polls_the_size_of_a_heartbeat_s_log",
        "producer_is_slow",
        "event_loop_is_idle",
        "counts_in_a_deque_s_second_block",
        "hands_a_lock_to_a_thread_that_awaits_a_child",
        "queue_of_one_is_full",
        "pool_is_busy",
        "hands_over_and_ends",
        "last_reader_releases_the_first_one_s_lock",
        "hands_over_a_lock_that_it_has_used",
        "hands_over_and_joins_the_waiter",
        "hands_over_to_a_process",
        "awaits_a_callback_with_a_lock",
        "hands_over_on_an_early_return",
        "helper_takes_the_lock_for_a_slow_caller",
        "holder_works_under_its_lock",
        "caller_works_under_the_lock_that_it_was_given",
        "generator_holds_the_lock",
        "joins_thread_in_sigwait",
        "joins_thread_that_awaits_the_handler",
        "joins_thread_that_awaits_ctrl_c",
        "joins_thread_that_awaits_a_chained_handler",
        "child_joins_thread_that_awaits_an_inherited_handler",
        "exits_beside_thread_that_awaits_the_handler",
        "joins_thread_that_reads_the_handler_s_pipe",
        "child_reads_its_wakeup_pipe",
        "awaits_a_heartbeat_s_buffered_output",
        "leaves_a_thread_in_charge",
        "exit_waits_for_a_last_sleep",
        "coroutine_waits_for_a_thread",
        "one_of_two_consumers_raises",
    ],
)
def test_healthy_python_job(bench, python, job):
    check_silence(bench, healthy_job(job, python))


@pytest.mark.parametrize("job", ["exit_waits_for_an_upload", "upload_stops_the_heartbeat"])
def test_an_exit_that_waits_for_finite_work_is_not_blocked(bench, job):
    trace, process = watched.start(bench, healthy_job(job))
    watched.await_true(lambda: "_shutdown" in watched.text_of(trace, "snapshot-*.json"))
    time.sleep(1)
    assert trace.alarms() == []
    assert watched.end(bench, trace, process).alarms() == []


def test_the_note_shows_a_main_thread_that_waits_beside_work(bench):
    trace, process = watched.start(bench, healthy_job("pool_is_busy"))
    watched.await_snapshots(trace, 3)
    [note] = watched.end(bench, trace, process).findings()
    assert "pool_is_busy" in functions(*note["victims"]) and "had not been" not in note["advice"]


def test_consumers_that_take_turns_at_waiting_are_no_deadlock(bench):
    check_silence(bench, healthy_job("consumers_take_turns"))


@pytest.mark.parametrize("python", PYTHONS)
def test_a_library_s_long_loop_is_work(bench, python, tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "solver.py").write_text(
        "def solve(busy):\n    steps = 0\n    while busy:\n        steps += 1\n"
    )
    job = "import solver; solver.solve(True)"
    check_silence(bench, ["env", f"PYTHONPATH={packages}", python, "-c", job])
