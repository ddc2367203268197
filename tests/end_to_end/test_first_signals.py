"""A wait that nothing has ever ended is a hang, if something of the job's was meant to end it."""

import pytest
from harness import PYTHONS, ROOT, functions
from watched import await_true, check, check_silence, end, record_stall, start, text_of

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/first_signals.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprit"),
    [
        ("thread_swallows_its_error", "standstill", "load_model"),
        ("worker_swallows_its_error", "standstill", "load_model"),
        ("forgets_to_start", "standstill", "prefetch"),
        ("skips_an_item", "poll", "skips_an_item"),
        ("reads_the_wrong_child_first", "pipe-deadlock", "read_in_turn"),
    ],
)
def test_hang(bench, python, name, kind, culprit):
    check(record_stall(bench, job(python, name)), kind, [culprit], "")


@pytest.mark.parametrize(
    "name",
    [
        "is_fed_by_a_timer",
        "serves_as_a_manager",
        "loads_slowly",
        "follows_a_file",
        "watches_a_folder",
        "reads_a_slow_child_first",
    ],
)
def test_healthy_job(bench, python, name):
    check_silence(bench, job(python, name))


def test_a_process_that_the_job_had_ended_before_the_waiter_began_is_not_blamed(bench, python):
    trace = record_stall(bench, job(python, "lacks_a_sentinel_after_killing_a_probe"))
    check(trace, "pipe-deadlock", [], "in await_a_sentinel")  # and not in its comprehension


def test_an_endless_loop_that_counts_is_shown_in_a_note(bench, python):
    trace, process = start(bench, job(python, "cycles_over_nothing"))
    await_true(lambda: text_of(trace, "monitor-*.log").count("at work") >= 2)
    (note,) = end(bench, trace, process).findings()
    assert note["severity"] == "note" and "cycles_over_nothing" in functions(*note["victims"])


def test_a_worker_that_feeds_a_queue_is_not_said_to_have_written_nothing(bench, python):
    trace, process = start(bench, job(python, "cycles_beside_a_producer"))
    await_true(lambda: text_of(trace, "monitor-*.log").count("at work") >= 2)
    (note,) = end(bench, trace, process).findings()
    assert "cycles_beside_a_producer" in functions(*note["victims"])
    assert "produce_batches" not in functions(*note["victims"])
