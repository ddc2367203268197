"""Libraries' threads that wait for outside input hide no hang, unless they could end it."""

import shutil

import pytest
import watched
from watched import check, python_job, record_stall


def beside_driver_threads(bench, name="libnvidia-threads.so"):
    library = shutil.copy(bench.build / "scenarios/driver_threads.so", bench.folder / name)
    return {"LD_PRELOAD": f"{bench.shim} {library}"}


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


def test_the_thread_that_hands_descriptors_over_hides_no_hang(bench):
    check(record_stall(bench, python_job("task_never_done_after_sharing")), "standstill", [], "Queue.join")
