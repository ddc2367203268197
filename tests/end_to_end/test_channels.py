"""A fault in a thread is named however the main thread waits for that thread."""

import pytest
from harness import PYTHONS, ROOT
from watched import await_true, check, check_silence, end, record_stall, start, text_of

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def job(python, name):
    return [python, "-B", ROOT / "tests/scenarios/python/channels.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprit"),
    [
        ("awaits_a_future_of_a_full_pipe", "pipe-deadlock", "transcode"),
        ("awaits_a_thread_of_a_full_pipe", "pipe-deadlock", "transcode"),
        ("awaits_an_item_of_a_full_pipe", "pipe-deadlock", "transcode"),
        ("waits_for_a_stuck_task", "standstill", "consume"),
        ("iterates_over_a_stuck_task", "standstill", "consume"),
        ("producer_dies_behind_a_loop", "signaller-gone", "prefetch"),
        ("producer_dies_behind_a_pipe", "signaller-gone", "prefetch"),
        ("producer_dies_beside_queued_logs", "signaller-gone", "prefetch"),
        ("forgets_a_sentinel_after_a_thread_died", "signaller-gone", "send_one"),
        ("waits_after_the_notification", "lost-wakeup", "announce"),
        ("waits_for_more_than_was_announced", "signaller-gone", "announce"),
        ("awaits_the_lock_of_a_stuck_worker", "file-lock-kept", "build_cache"),
    ],
)
def test_hang(bench, python, name, kind, culprit):
    check(record_stall(bench, job(python, name)), kind, [culprit], "")


@pytest.mark.parametrize("name", ["flushes_by_a_method_of_its_own", "stands_by_for_a_leader"])
def test_healthy_job(bench, python, name):
    check_silence(bench, job(python, name))


def test_a_thread_that_never_fed_the_loop_is_not_blamed(bench, python):
    script = bench.folder / "job.py"
    script.write_text(
        "import asyncio, signal, threading\n"
        "signal.alarm(300)\n"
        "async def train():\n"
        "    threading.Thread(target=lambda: 1 / 0).start()\n"
        "    await asyncio.Queue().get()\n"
        "asyncio.run(train())\n"
    )
    check(record_stall(bench, [python, script]), "standstill", ["train"], "")


def test_a_supervisor_may_yet_replace_the_dead(bench, python):
    trace, process = start(bench, job(python, "supervisor_backs_off"))
    await_true(lambda: "has stalled" in text_of(trace, "monitor-*.log"))
    findings = end(bench, trace, process).json("report")["findings"]
    assert {finding["severity"] for finding in findings} == {"note"}


def test_a_spin_through_short_calls_has_its_whole_stack(bench, python):
    script = bench.folder / "job.py"
    script.write_text(
        "import signal, threading\n"
        "signal.alarm(300)\n"
        "def is_ready(event):\n"
        "    return event.is_set()\n"
        "def await_loader(event):\n"
        "    while not is_ready(event):\n"
        "        pass\n"
        "await_loader(threading.Event())\n"
    )
    check(record_stall(bench, [python, script]), "spin", ["await_loader", "<module>"], "")


def test_forgotten_signals_are_counted_with_no_blind_spot(bench, python):
    script = "import threading\nfor e in [threading.Event() for _ in range(2000)]: e.set()\n"
    trace = bench.record([python, "-c", script])
    assert 1000 < trace.json("stats")["losses"]["old_signals"] < 2000 and "old_signals" not in trace.text(
        "report"
    )
    assert "old_signals" in trace.text("stats")
