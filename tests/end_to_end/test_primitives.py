"""Hangs in primitives that no hook sees."""

import pytest
from watched import check, check_silence, record_stall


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
    "scenario", ["atomic_awaits_the_handler", "openmp_member_is_slow", "openmp_regions_are_tiny"]
)
def test_healthy_job(bench, scenario):
    check_silence(bench, bench.scenario("primitives", scenario))
