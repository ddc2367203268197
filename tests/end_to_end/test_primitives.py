"""Hangs in primitives that no hook sees."""

import pytest
from watched import STALL, check, check_silence, record_stall


@pytest.mark.parametrize(
    ("scenario", "kind", "culprits", "says"),
    [
        ("destroys_a_condition_in_use", "deadlock", ["await_mail", "start_reader"], "destroys a condition"),
        (
            "exit_destroys_a_condition_in_use",
            "exit-blocked",
            ["await_mail", "start_reader"],
            "in the exit's clean-up",
        ),
        ("awaits_a_dead_worker_s_eventfd", "worker-died", ["dies_before_its_event"], "from an eventfd"),
        ("awaits_a_dead_worker_at_a_fifo", "worker-died", ["dies_before_its_event"], "other end of a FIFO"),
        ("atomic_is_never_notified", "standstill", ["atomic_is_never_notified"], "futex"),
        (
            "openmp_locks_are_crossed",
            "standstill",
            ["openmp_locks_are_crossed", "sum_columns"],
            "OpenMP lock",
        ),
    ],
)
def test_hang(bench, scenario, kind, culprits, says):
    check(record_stall(bench, bench.scenario("primitives", scenario)), kind, culprits, says)


@pytest.mark.parametrize(
    "scenario",
    [
        "atomic_awaits_the_handler",
        "openmp_member_is_slow",
        "openmp_regions_are_tiny",
        "awaits_an_eventfd_after_a_noticed_death",
    ],
)
def test_healthy_job(bench, scenario):
    check_silence(bench, bench.scenario("primitives", scenario))


@pytest.mark.parametrize(
    ("scenario", "culprit", "says"),
    [
        ("awaits_a_dead_holder_s_system_v_semaphore", "dies_with_the_semaphore", "semop"),
        ("awaits_a_dead_worker_s_message", "dies_before_its_event", "mq_receive"),
    ],
)
def test_a_dead_worker_behind_an_object_that_outlives_the_job(bench, scenario, culprit, says):
    apart = ["unshare", "--user", "--map-root-user", "--ipc"]
    if bench.untraced([*apart, "true"]).returncode != 0:
        pytest.skip("no IPC namespace")
    check(record_stall(bench, apart + bench.scenario("primitives", scenario)), "worker-died", [culprit], says)


def test_a_crash_stays_an_error_whatever_its_parent_waits_at(bench):
    command = bench.scenario("primitives", "awaits_a_crashed_worker_s_eventfd")

    def is_told(trace):
        return [finding["kind"] for finding in trace.alarms()] == ["worker-died"]

    assert bench.record_until(command, is_told, STALL).alarm()["severity"] == "error"
