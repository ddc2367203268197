"""What a long job has been through neither takes the blame for a fault nor hides it."""

import json
import os
import signal
import time

import pytest
from harness import PYTHONS, ROOT, functions
from watched import (
    STALL,
    await_true,
    await_verdict,
    check,
    check_silence,
    end,
    monitors_of,
    record_stall,
    start,
    text_of,
)


def job(name, before="nothing", between="nothing"):
    script = ROOT / "tests/scenarios/python/histories.py"
    return [PYTHONS[0], "-B", script, name, before, between]


@pytest.mark.parametrize(
    ("name", "before", "between", "kind", "culprit"),
    [
        ("producer_dies", "kills_a_worker", "nothing", "signaller-gone", "prefetch"),
        ("producer_dies", "nothing", "kills_a_helper", "signaller-gone", "prefetch"),
        ("loader_dies_before_it_is_ready", "handles_preemption", "nothing", "signaller-gone", "prefetch"),
        ("producer_dies", "nothing", "probes_for_a_plugin", "signaller-gone", "prefetch"),
        ("producer_dies_slowly", "nothing", "probes_for_a_plugin", "signaller-gone", "prefetch"),
        ("producer_dies", "nothing", "loses_a_thread", "signaller-gone", "prefetch"),
        ("producer_dies", "nothing", "runs_many_threads", "signaller-gone", "prefetch"),
        ("producer_dies_at_once", "handles_preemption", "works_for_long", "signaller-gone", "read_shard"),
        ("task_dies", "nothing", "loses_a_thread_and_works_on", "signaller-gone", "prefetch"),
        ("worker_exits", "nothing", "loses_many_workers", "worker-died", "decode"),
        ("task_dies", "nothing", "fails_many_tasks", "signaller-gone", "prefetch"),
        ("task_dies", "serves_metrics", "nothing", "signaller-gone", "prefetch"),
        ("worker_exits", "nothing", "runs_failing_helpers", "worker-died", "decode"),
        ("worker_exits", "nothing", "works_for_long", "worker-died", "decode"),
        ("leaves_output_unread", "kills_a_worker", "nothing", "pipe-deadlock", "leaves_output_unread"),
        ("fails_beside_a_consumer", "sleeps", "nothing", "exit-blocked", "consume"),
        ("worker_closes_what_it_holds", "uses_many_pools", "nothing", "lock-holder-exited", "take_and_close"),
        ("deadlocks", "spreads_its_locks", "nothing", "deadlock", "save"),
        (
            "thread_closes_what_it_holds",
            "nothing",
            "runs_many_threads",
            "lock-holder-exited",
            "take_and_close",
        ),
        ("takes_one_answer_too_many", "gives_up_on_a_pool", "works_for_long", "standstill", "answer"),
        (
            "thread_closes_what_it_holds",
            "nothing",
            "reopens_semaphores",
            "lock-holder-exited",
            "take_and_close",
        ),
        ("takes_one_answer_too_many", "drops_an_item", "works_for_long", "standstill", "answer"),
    ],
)
def test_hang(bench, name, before, between, kind, culprit):
    finding = check(record_stall(bench, job(name, before, between)), kind, [culprit], "")
    assert not {"ping", before, between} & functions(*finding["culprits"])


def test_a_helper_that_was_seen_to_fail_is_only_a_suspect_for_a_poll(bench):
    trace = record_stall(bench, job("polls_for_a_checkpoint", "probes_for_a_plugin"))
    assert check(trace, "worker-died", [], "may have been meant")["severity"] == "warning"


def test_a_death_behind_a_relay_is_still_blamed(bench):
    check(
        record_stall(bench, job("reader_loses_its_decoder", "handles_preemption")),
        "worker-died",
        [],
        "SIGKILL",
    )


def test_a_trial_that_was_interrupted_hides_no_later_hang(bench):
    trace = record_stall(bench, job("worker_exits", "gives_up_on_a_trial"))
    check(trace, "worker-died", ["decode"], "exited with status 1")


def test_ended_pools_leave_no_locks_on_their_thread(bench):
    trace = bench.record(job("inverts_its_order", "uses_many_pools"))
    assert [finding["kind"] for finding in trace.findings()] == ["inconsistent-lock-order"]
    assert trace.losses() == {}


def test_an_old_death_is_blamed_unless_a_later_worker_is_stuck(bench):
    stuck, process = start(bench, job("later_worker_is_stuck", "loses_a_worker", "works_for_long"))
    missed = record_stall(bench, job("result_is_missed_much_later", "loses_a_worker", "works_for_long"))
    check(missed, "worker-died", [], "SIGKILL")
    await_true(lambda: "has stalled" in text_of(stuck, "monitor-*.log"))
    assert "worker-died" not in [finding["kind"] for finding in end(bench, stuck, process).findings()]


def test_copies_of_evicted_snapshots_are_removed(bench):
    trace = bench.record(job("stalls_again_and_again"), STALL | {"GPUTRACE_LOCAL": bench.folder / "local"})
    await_true(lambda: not list((bench.folder / "local").glob("*/*")))
    assert 0 < len(list(trace.path.glob("*/snapshot-*.json"))) <= 7


def test_an_old_crash_comes_after_the_hang(bench):
    trace, process = start(
        bench, job("takes_one_answer_too_many", "loses_a_helper_to_a_crash", "works_for_long")
    )
    await_true(lambda: "nobody is left" in text_of(trace, "verdict-*.txt"))
    alarms = end(bench, trace, process).alarms()
    assert [(alarm["kind"], alarm["severity"]) for alarm in alarms] == [
        ("standstill", "error"),
        ("crash", "warning"),
    ]


def test_an_idle_service_with_a_past(bench):
    trace, process = start(bench, job("idles_at_a_shared_event", "has_all_of_these", "works_for_long"))
    bench.await_line(process)
    await_true(lambda: text_of(trace, "monitor-*.log").endswith("has stalled\n"))
    assert end(bench, trace, process).alarms() == []


def test_a_worker_that_was_terminated_is_not_missed(bench):
    trace, process = start(bench, job("result_is_missed_much_later", "terminates_a_worker"))
    await_true(lambda: "has stalled" in text_of(trace, "monitor-*.log"))
    assert "worker-died" not in [finding["kind"] for finding in end(bench, trace, process).findings()]


def test_a_refusal_that_was_caught_is_not_blamed_for_another_limit(bench):
    assert "descriptors" in bench.record(job("leaks_descriptors"), status=1).alarm()["summary"]


def test_a_clean_up_after_ctrl_c_hides_no_hang(bench):
    trace, process = start(bench, job("hangs_again_after_ctrl_c"))
    await_verdict(trace)
    os.killpg(process.pid, signal.SIGINT)
    bench.await_line(process)
    await_true(lambda: "has stalled" in text_of(trace, "monitor-*.log").partition("has ended")[2])
    check(end(bench, trace, process), "pipe-deadlock", ["leaves_output_unread"], "")


def test_an_old_death_is_blamed_for_the_event_that_it_was_to_set(bench):
    trace = record_stall(bench, job("needs_its_validation_set", "handles_preemption", "works_for_long"))
    check(trace, "signaller-gone", ["load_validation_set"], "")


def test_a_crash_whose_status_is_checked_late_is_the_error(bench):
    assert (
        bench.record(job("reports_a_crash_late", between="works_for_long"), status=1).alarm()["kind"]
        == "crash"
    )


def test_timers_hide_no_dead_worker(bench):
    trace = record_stall(bench, job("worker_exits", between="reports_by_timers"))
    check(trace, "worker-died", ["decode"], "exited with status 1")


def test_when_the_signals_are_forgotten_every_death_is_shown(bench):
    trace = record_stall(bench, job("producer_dies", between="runs_many_threads_and_loses_one"))
    check(trace, "signaller-gone", ["prefetch", "ping"], "nothing says which")


def test_old_exceptions_make_way_for_the_one_that_matters(bench):
    trace = record_stall(bench, job("producer_dies", "loses_threads_in_many_ways"))
    check(trace, "signaller-gone", ["prefetch"], "corrupt record")
    assert trace.losses()["exceptions"] == 1101 - 1023


def test_the_producer_of_an_earlier_stage_is_not_blamed(bench):
    trace = record_stall(bench, job("producer_process_returns", "hears_from_a_worker_and_works_on"))
    finding = check(trace, "signaller-gone", ["send_rollouts"], "")
    assert "report_size" not in functions(*finding["culprits"])


@pytest.mark.parametrize("service", ["awaits_its_sentinel", "sleeps_until_its_stop_signal"])
def test_a_service_that_lost_a_thread_long_ago(bench, service):
    trace, process = start(bench, job(service, "loses_a_thread_and_works_on"))
    await_true(lambda: text_of(trace, "monitor-*.log").endswith("has stalled\n"))
    assert end(bench, trace, process).alarms() == []


@pytest.mark.parametrize("before", ["kills_a_worker", "loses_a_thread"])
def test_a_service_that_awaits_its_stop_signal(bench, before):
    check_silence(bench, job("awaits_its_stop_signal", before))


def test_a_probe_that_failed_long_ago_is_not_why_the_job_gave_up(bench):
    assert bench.record(job("gives_up", "probes_for_a_plugin", "works_for_long"), status=1).alarms() == []


def test_a_burst_does_not_hide_a_slow_leak(bench):
    finding = bench.record(job("meets_its_leak_in_a_burst"), status=1).alarm()
    assert "open_shard" in functions(finding["culprits"][0])


def test_what_each_epoch_closes_is_not_blamed_beside_a_leak(bench):
    finding = bench.record(job("meets_its_leak_in_an_epoch"), status=1).alarm()
    assert {"open_shard", "read_epoch"} & functions(*finding["culprits"]) == {"open_shard"}
    assert all("read_epoch" in functions(victim) for victim in finding["victims"])


def test_a_probe_for_device_memory_is_not_why_the_job_failed(bench):
    runtime = bench.build / "simulated/libcudart.so.13"
    command = [PYTHONS[0], "-B", ROOT / "tests/scenarios/python/late_failure.py", runtime]
    finding = bench.record(command, {"LD_LIBRARY_PATH": runtime.parent}, status=1).alarm()
    assert finding["kind"] == "uncaught-exception" and "NaN" in finding["summary"]


MOVES_INTO_A_HANG = """
import multiprocessing, os, signal, threading
forking = multiprocessing.get_context("fork")
lock, gate = forking.Lock(), forking.Event()
with lock: pass
forking.Process(target=lambda: (signal.alarm(300), gate.wait(), lock.acquire())).start()
def take_and_leave(): lock.acquire()
signal.alarm(300)
threading.Thread(target=take_and_leave).start()
log = open("log", "wb", buffering=0)
while not os.path.exists("go"):
    log.write(bytes(sum(range(100_000)) % 7 + 1))
gate.set()
"""


def test_a_hang_that_begins_as_a_snapshot_is_finished(bench):
    trace, process = start(bench, [PYTHONS[0], "-c", MOVES_INTO_A_HANG])
    await_true(lambda: " taken" in text_of(trace, "monitor-*.log"))
    for monitor in monitors_of(trace):
        os.kill(monitor, signal.SIGKILL)
    time.sleep(0.1)
    (bench.folder / "go").touch()
    await_true(trace.alarms, lambda: trace.text("report"))
    end(bench, trace, process)
    for file in trace.path.glob("*/snapshot-*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"time": time.monotonic_ns()}))
    check(trace, "lock-holder-exited", ["take_and_leave"], "")
