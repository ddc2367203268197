"""The cause is on the far side of an event loop, a Manager or a pool, and their own threads get no blame."""

import pytest
import watched
from harness import PYTHONS, PYTHONS_WITH_FUTURES, ROOT, functions
from watched import check, check_silence, record_stall

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(name, python):
    return [python, "-B", ROOT / "tests/scenarios/python/go_betweens.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprit", "says"),
    [
        ("loop_s_producer_dies", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("loop_s_engine_dies", "signaller-gone", "parse", "waits for a future"),
        ("loop_gets_no_sentinel", "standstill", "next_token", "queue.Queue.get"),
        ("loop_cannot_close", "standstill", "next_token", "queue.Queue.get"),
        ("manager_gets_no_sentinel", "standstill", "consume", "Manager's get"),
        ("manager_s_queue_is_full", "standstill", "report", "in report (go_betweens.py:"),
        ("manager_s_lock_is_taken_twice", "standstill", "log_result", "Manager's acquire"),
        ("pool_s_input_never_ends", "standstill", "read_requests", "queue.Queue.get"),
        ("pool_s_input_keeps_it_from_ending", "standstill", "read_requests", "queue.Queue.get"),
        ("map_fails_before_its_last_chunk", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("pool_s_thread_exits", "signaller-gone", "verify", "SystemExit in verify"),
        ("one_of_a_batch_of_threads_dies", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("loop_s_task_dies_beside_an_idle_thread", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("loop_s_notifier_dies", "signaller-gone", "parse", "asyncio.Condition.wait"),
        ("pool_s_input_waits_for_a_stuck_task", "standstill", "await_reply", "queue.Queue.get"),
        ("worker_is_killed_after_its_thread_died", "worker-died", "is_killed", "SIGKILL"),
        ("executor_s_feeder_dies", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("simple_queue_s_producer_dies", "signaller-gone", "parse", "shard 1 is corrupt"),
        ("pipe_s_pump_dies", "pipe-deadlock", "parse", "shard 1 is corrupt"),
    ],
)
def test_hang(bench, python, name, kind, culprit, says):
    if name.startswith("map_fails") and python not in PYTHONS_WITH_FUTURES:
        pytest.skip("a result's exception is not recorded there")
    finding = check(record_stall(bench, job(name, python)), kind, [culprit], says)
    assert culprit in functions(finding["culprits"][0])


def test_a_poll_of_a_manager_for_a_lost_task_is_a_warning(bench, python):
    trace = record_stall(bench, job("manager_is_polled_for_a_lost_task", python))
    assert check(trace, "worker-died", ["is_killed"], "SIGKILL")["severity"] == "warning"


def test_a_poll_of_a_manager_for_a_stuck_task_is_a_warning(bench, python):
    trace = record_stall(bench, job("manager_is_polled_for_a_stuck_task", python))
    assert check(trace, "standstill", ["await_own_event"], "keeps asking")["severity"] == "warning"


def test_a_poll_of_a_manager_for_a_slow_task_shows_that_task(bench, python):
    trace, process = watched.start(bench, job("manager_is_polled_for_a_task_with_a_timer", python))
    watched.await_snapshots(trace, 3)
    (note,) = watched.end(bench, trace, process).findings()
    assert note["severity"] == "note" and {"poll_manager", "await_own_timer"} <= functions(*note["victims"])


@pytest.mark.parametrize(
    "name",
    [
        "loop_awaits_ctrl_c",
        "loop_awaits_its_handler",
        "loop_s_producer_awaits_a_client",
        "loop_s_producer_is_slow",
        "loop_has_an_idle_thread_beside_a_slow_one",
        "loop_s_engine_lives",
        "manager_s_producer_is_slow",
        "manager_s_producer_awaits_a_client",
        "manager_s_event_awaits_ctrl_c",
        "manager_is_polled_for_a_slow_task",
        "manager_is_polled_for_a_task_with_an_executor",
        "manager_s_worker_awaits_its_parent_s_handler",
        "manager_has_an_address_for_outsiders",
        "manager_is_asked_about_a_trainer_after_a_lost_task",
        "pool_s_input_is_slow",
        "pool_s_input_waits_for_a_slow_task",
        "pool_s_callback_waits_for_a_slow_task",
        "executor_has_an_idle_worker_beside_a_slow_one",
        "executor_s_tasks_fill_a_queue_slowly",
        "simple_queue_s_producer_is_slow",
        "watcher_may_start_more_threads",
        "watcher_may_start_more_threads_after_a_death",
    ],
)
def test_healthy_job(bench, python, name):
    check_silence(bench, job(name, python))


def test_a_thread_that_exits_with_0_is_not_mentioned(bench, python):
    assert bench.record(job("threads_exit_as_meant", python)).findings() == []
