"""A process that waits for a child which has survived its SIGTERM."""

import pytest
from harness import PYTHONS, ROOT
from watched import check, check_silence, record_stall


def job(name, python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/terminated.py", name]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "severity", "culprits", "says"),
    [
        ("worker_inherits_the_handler", "error", ["catch_preemption", "await_orders", "stop"], "inherited"),
        ("daemon_inherits_the_handler", "error", ["catch_preemption", "beat"], "inherited"),
        ("pool_inherits_the_handler", "error", ["catch_preemption"], "inherited"),
        ("pool_s_worker_goes_on_with_its_task", "warning", ["catch_preemption", "work"], "inherited"),
        ("worker_goes_back_to_its_pause", "error", ["catch_preemption", "pause"], "inherited"),
        ("worker_blocks_the_signal", "error", ["block_signals", "stop"], "blocked"),
        ("helper_ignores_the_signal", "error", ["helper_ignores_the_signal"], "ignores"),
    ],
)
def test_hang(bench, python, name, severity, culprits, says):
    trace = record_stall(bench, job(name, python))
    assert check(trace, "signal-ignored", culprits, says)["severity"] == severity


@pytest.mark.parametrize(
    "name",
    [
        "worker_stops_slowly",
        "worker_has_yet_to_look_at_the_flag",
        "worker_waits_for_its_last_work",
        "worker_s_thread_has_yet_to_look_at_the_flag",
        "worker_has_a_grace_period",
        "sigkill_is_to_follow",
    ],
)
def test_healthy_job(bench, name):
    check_silence(bench, job(name))
