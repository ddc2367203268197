"""asyncio event loops whose tasks all wait."""

import pytest
import watched
from harness import PYTHONS, ROOT, functions
from watched import check, check_silence, record_stall


def job(name, python):
    return [python, "-B", ROOT / "tests/scenarios/python/tasks.py", name]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "kind", "culprits", "says"),
    [
        ("producer_dies", "signaller-gone", ["parse", "fetch"], "(tasks.py:14): shard 7 is corrupt"),
        (
            "one_of_many_gathered_dies",
            "signaller-gone",
            ["parse"],
            "(tasks.py:23) waits in asyncio.Queue.get",
        ),
        ("failure_is_handled", "standstill", ["next_batch", "consume"], "asyncio.Queue.get"),
        ("locks_are_crossed", "standstill", ["swap"], "asyncio.Lock.acquire"),
        ("locks_are_crossed_after_a_failure", "standstill", ["swap"], "asyncio.Lock.acquire"),
        ("iterates_over_nothing", "standstill", ["batches"], "asyncio.Queue.get"),
        ("task_is_never_done", "standstill", ["task_is_never_done", "consume"], "asyncio.Queue.join"),
        ("standstill_beside_an_idle_loop", "standstill", ["standstill_beside_an_idle_loop"], "Barrier.wait"),
        ("waits_for_another_thread_s_loop", "signaller-gone", ["parse"], "ValueError"),
        ("leaves_a_child_s_output_unread", "pipe-deadlock", ["leaves_a_child_s_output_unread"], "full"),
        ("leaves_both_pipes_unread", "pipe-deadlock", ["leaves_both_pipes_unread"], "full"),
        ("reads_only_stdout", "pipe-deadlock", ["reads_only_stdout"], "full"),
        ("writes_all_before_it_reads", "pipe-deadlock", ["writes_all_before_it_reads"], "full"),
    ],
)
def test_hang(bench, python, name, kind, culprits, says):
    check(record_stall(bench, job(name, python)), kind, culprits, says)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "name",
    [
        "serves_for_ever",
        "awaits_a_stop_signal",
        "producer_sleeps",
        "producer_is_in_an_executor",
        "producer_waits_for_a_child",
        "is_fed_by_a_thread",
        "is_fed_by_a_poll",
        "is_fed_by_an_alarm",
        "is_joined_for_a_while",
        "is_fed_by_a_socket",
        "serves_beside_a_child",
        "reads_a_child_s_output_later",
        "reads_from_a_slow_child",
        "writes_to_a_slow_child",
        "reads_a_socket_beside_a_full_pipe",
    ],
)
def test_healthy_job(bench, python, name):
    check_silence(bench, job(name, python))


@pytest.mark.parametrize("python", PYTHONS)
def test_without_a_verdict_the_note_shows_the_tasks(bench, python):
    trace, process = watched.start(bench, job("producer_sleeps", python))
    watched.await_true(lambda: "has stalled" in watched.text_of(trace, "monitor-*.log"))
    [note] = watched.end(bench, trace, process).findings()
    assert {"feed", "next_batch", "parse"} <= functions(*note["victims"])
