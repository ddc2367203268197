"""What libraries do while they wait, listening or spinning, hides no hang that they could not end."""

import shutil
import sys

import pytest
import watched
from harness import functions
from watched import check, python_job, record_stall


def preloaded(bench, plugin, name):
    library = shutil.copy(bench.build / "scenarios" / plugin, bench.folder / name)
    return {"LD_PRELOAD": f"{bench.shim} {library}"}


def beside_driver_threads(bench, name="libnvidia-threads.so"):
    return preloaded(bench, "driver_threads.so", name)


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit"),
    [
        ("signal_too_early", "lost-wakeup", "signal_without_mutex"),
        ("producer_left", "signaller-gone", "produce_and_leave"),
        ("barrier_short_of_one", "standstill", "meet"),
    ],
)
def test_the_driver_s_threads_hide_no_hang(bench, scenario, kind, culprit):
    trace = record_stall(bench, bench.scenario("stalls", scenario), beside_driver_threads(bench))
    check(trace, kind, [culprit], "")


@pytest.mark.parametrize(
    ("scenario", "library"),
    [("barrier_after_a_callback", "libnvidia-threads.so"), ("barrier_short_of_one", "libserver.so")],
)
def test_a_host_callback_or_an_unknown_library_may_yet_end_the_wait(bench, scenario, library):
    trace, process = watched.start(
        bench, bench.scenario("stalls", scenario), beside_driver_threads(bench, library)
    )
    watched.await_true(lambda: "has stalled" in watched.text_of(trace, "monitor-*.log"))
    assert watched.end(bench, trace, process).alarms() == []


FORKS_AFTER_A_QUERY = """
import ctypes, os, signal
database = ctypes.CDLL("./site-packages/libdatabase.so")
def connect(): database.open_database()
connect()
database.run_query()
child = os.fork()
signal.alarm(300)
os.wait() if child else database.run_query()
"""


def test_a_child_keeps_timing_out_in_a_library_whose_thread_it_has_lost(bench):
    (bench.folder / "site-packages").mkdir()
    shutil.copy(bench.build / "scenarios/library_pool.so", bench.folder / "site-packages/libdatabase.so")
    trace = record_stall(bench, [sys.executable, "-c", FORKS_AFTER_A_QUERY])
    assert check(trace, "threads-lost-in-fork", ["connect"], "before the fork")["severity"] == "warning"


def test_the_thread_that_hands_descriptors_over_hides_no_hang(bench):
    check(record_stall(bench, python_job("task_never_done_after_sharing")), "standstill", [], "Queue.join")


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit"),
    [
        ("skips", "rank-absent", "wait_for_a_batch"),
        ("all_receive_first", "collective-stuck", "exchange_halos"),
    ],
)
def test_nccl_s_busy_thread_does_not_pass_for_work(bench, scenario, kind, culprit):
    env = preloaded(bench, "progress_thread.so", "libnccl-net.so")
    env |= {"TMPDIR": bench.folder, "SIMULATED_CUDA_DEVICES": 4}
    check(record_stall(bench, bench.scenario("ranks", scenario, 4), env), kind, [culprit], "")


def test_a_launch_that_spins_on_a_full_queue_waits_for_the_device(bench):
    env = {"SIMULATED_CUDA_STALL": "cuLaunchKernel:500:spinning"}
    trace = record_stall(bench, bench.scenario("cuda_failures", "runs_far_ahead"), env)
    finding = check(trace, "device-wait", ["run_layer", "gather_rows"], "spinning in cuLaunchKernel")
    assert not functions(*finding["culprits"]) & {"warm_up", "prefetch"}
