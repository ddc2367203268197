"""Hangs in the C++ library's waits, and in loops of waits that time out."""

import subprocess

import pytest
from harness import PYTHONS, ROOT, functions
from watched import await_snapshots, check, check_silence, end, record_stall, start


@pytest.mark.parametrize(
    ("scenario", "kind", "severity", "culprits", "says"),
    [
        ("times_out_after_the_producer", "signaller-gone", "warning", ["change_queue"], "condition variable"),
        ("times_out_holding_the_task_s_lock", "deadlock", "error", ["warm_up"], "holding mutex"),
        ("polls_beside_a_handler_of_no_use", "poll", "warning", [], "is_ready"),
        ("task_awaits_a_leaked_slot", "standstill", "error", ["handle_request"], "std::counting_semaphore"),
        ("semaphores_in_opposite_orders", "standstill", "error", ["look_up", "evict"], "semaphore"),
        ("child_replaces_a_session", "threads-lost-in-fork", "error", ["load_model"], "its handle"),
        ("child_restarts_a_session_and_forgets_to_wake_it", "standstill", "error", [], "Session::serve"),
        ("decoder_returns_without_its_promise", "standstill", "error", ["start_decoder"], "a future"),
        ("loader_returns_without_its_promise", "standstill", "error", ["load_weights"], "a future"),
        ("replica_has_fewer_steps", "standstill", "error", ["replica_has_fewer_steps"], "has ended"),
        ("latch_beside_an_idle_worker", "standstill", "error", ["latch_beside_an_idle_worker"], "std::latch"),
        ("loader_returns_before_its_signal", "standstill", "error", ["start_loader"], "wait_for_orders"),
        ("joins_a_producer_at_a_full_queue", "standstill", "error", ["prefetch", "stop_loader"], "prefetch"),
        ("later_worker_keeps_the_input_open", "pipe-kept-open", "error", ["start_consumer"], "inherited it"),
        (
            "idle_child_keeps_the_writing_end",
            "pipe-kept-open",
            "error",
            ["start_idle_helper"],
            "inherited it",
        ),
    ],
)
def test_hang(bench, scenario, kind, severity, culprits, says):
    trace = record_stall(bench, bench.scenario("standard_waits", scenario))
    assert check(trace, kind, culprits, says)["severity"] == severity


def test_a_latch_shows_its_threads_start_once_and_the_line_that_counts_down(bench):
    trace = record_stall(bench, bench.scenario("latch", "empty_shard_skips_the_latch"))
    check(trace, "standstill", ["reduce_shard"], "std::latch")
    assert trace.text("report").count("started a thread here") == 1


def test_the_thread_that_has_had_the_promise_is_shown(bench):
    trace = record_stall(bench, bench.scenario("standard_waits", "last_batch_never_fills"))
    shown = functions(*check(trace, "standstill", ["last_batch_never_fills"], "a future")["victims"])
    assert any(name.endswith("gather") for name in shown)


def test_a_loop_with_no_source_may_have_a_deadline(bench):
    program = bench.folder / "program"
    subprocess.run(["strip", "-g", "-o", program, bench.build / "scenarios/standard_waits"], check=True)
    trace, process = start(bench, [program, "latch_awaits_a_deadline"])
    await_snapshots(trace, 2)
    assert end(bench, trace, process).alarms() == []


@pytest.mark.parametrize("python", PYTHONS)
def test_a_python_queue_that_keeps_timing_out(bench, python):
    job = [python, "-B", ROOT / "tests/scenarios/python/timed_queue.py"]
    check_silence(bench, [*job, "also_looks_elsewhere"])
    trace = record_stall(bench, [*job, "only_waits"])
    assert check(trace, "signaller-gone", ["produce"], "queue.Queue.get")["severity"] == "warning"
