"""Waits inside the real filelock, huggingface_hub, joblib, ZeroMQ, multiprocess and Jupyter kernel."""

import sys

import pytest
import watched
from harness import ROOT, functions
from watched import check, record_stall


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/packages.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprit", "says"),
    [
        ("joins_a_child_under_the_lock", "file-lock-kept", "joins_a_child_under_the_lock", "/cache.lock"),
        ("awaits_a_pool_under_the_lock", "file-lock-kept", "awaits_a_pool_under_the_lock", "/cache.lock"),
        ("joins_a_child_under_the_hub_s_lock", "file-lock-kept", "join_a_fetcher", "/blob.lock"),
        ("awaits_joblib_under_the_lock", "file-lock-kept", "awaits_joblib_under_the_lock", "joblib.Parallel"),
        ("awaits_joblib_s_threads_under_a_lock", "deadlock", "fit_one", "joblib.Parallel"),
        ("finds_a_stale_lock_file", "poll", "read_soft_cache", "/cache.lock, which no process"),
        ("engine_dies", "worker-died", "generate", "waits in ZeroMQ"),
        ("multiprocess_s_worker_dies", "worker-died", "end_with", "waits in multiprocessing.Pool.apply"),
        ("worker_terminates_itself", "worker-died", "end_with", "SIGTERM"),
        ("worker_dies_beside_a_service", "worker-died", "end_with", "SIGTERM"),
    ],
)
def test_hang(bench, name, kind, culprit, says):
    check(record_stall(bench, job(name)), kind, [culprit], says)


@pytest.mark.parametrize(
    "name",
    [
        "child_will_give_up",
        "child_will_give_up_on_the_hub",
        "waits_for_a_slow_download",
        "waits_for_a_soft_lock_s_holder",
        "waits_for_a_slow_thread",
        "waits_for_a_shell_script",
        "will_stop_awaiting_its_pool",
        "child_may_be_cancelled",
        "joblib_s_threads_take_turns",
        "joblib_s_workers_take_turns",
        "engine_is_slow",
        "server_raises_its_sigterm_again",
        "pool_awaits_a_slow_feeder",
        "sampler_awaits_its_stop",
        "service_has_lost_a_helper",
        "service_has_probed_for_a_package",
    ],
)
def test_healthy_job(bench, name):
    watched.check_silence(bench, job(name))


SENDER = """
import ctypes, joblib
def fit(
    address,
):
    return ctypes.string_at(address)
joblib.Parallel(2)(joblib.delayed(fit)(0) for _ in range(2))
"""


def test_a_function_that_was_sent_to_a_worker_has_its_file(bench):
    script = bench.folder / "sweep.py"
    script.write_text(SENDER)
    trace = bench.record([sys.executable, script], status=1)
    assert "in fit (sweep.py:6)" in trace.alarm()["summary"]
    assert "| return ctypes.string_at(address)" in trace.text("report")


def cell(bench, name):
    return [
        "env",
        f"HOME={bench.folder}",
        sys.executable,
        "-B",
        ROOT / "tests/scenarios/python/notebook.py",
        name,
    ]


@pytest.mark.parametrize(
    ("name", "kind", "culprit"),
    [
        ("loses_a_worker", "worker-died", "decode_row"),
        ("outlives_its_producer", "signaller-gone", "prefetch"),
    ],
)
def test_a_cell_hangs(bench, name, kind, culprit):
    check(record_stall(bench, cell(bench, name)), kind, [culprit], name)


@pytest.mark.parametrize(
    "name", ["awaits_a_slow_producer", "awaits_its_interruption", "awaits_a_slow_worker"]
)
def test_a_cell_only_waits(bench, name):
    trace = bench.record_until(
        cell(bench, name), lambda trace: f" in {name} (" in trace.text("report"), watched.STALL
    )
    assert trace.alarms() == []
    assert name in functions(*trace.findings()[0]["victims"])
