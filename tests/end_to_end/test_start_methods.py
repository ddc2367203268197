"""A worker's hang has the same verdict whoever has forked it."""

import pytest
from harness import PYTHONS, ROOT
from watched import check, check_silence, record_stall

pytestmark = [
    pytest.mark.parametrize("python", PYTHONS),
    pytest.mark.parametrize("method", ["spawn", "forkserver"]),
]


def job(name, method, python):
    return [python, "-B", ROOT / "tests/scenarios/python/start_methods.py", name, method]


@pytest.mark.parametrize(
    ("name", "kind", "culprits", "says"),
    [
        ("pool_loses_a_task", "worker-died", ["decode"], "SIGKILL"),
        ("pool_s_task_exits", "worker-died", ["give_up"], "exited with status 1"),
        ("producer_raises", "worker-died", ["evaluate"], "bad shard"),
        ("joins_before_reading", "pipe-deadlock", ["joins_before_reading", "send_weights"], "is full"),
        ("forgets_a_sentinel", "pipe-deadlock", ["forgets_a_sentinel", "consume"], "Queue.get"),
        ("leaves_a_worker_at_exit", "exit-blocked", ["consume"], "cannot exit"),
        ("joins_under_a_lock", "deadlock", ["joins_under_a_lock", "update"], "waits for process"),
        ("barrier_is_one_short", "standstill", ["await_peers"], "Barrier.wait"),
    ],
)
def test_hang(bench, python, method, name, kind, culprits, says):
    finding = check(record_stall(bench, job(name, method, python)), kind, culprits, says)
    # The resource tracker, which is idle.
    assert not [victim for victim in finding["victims"] if "multiprocessing.main" in victim["role"]]


@pytest.mark.parametrize("name", ["joins_a_consumer_of_a_slow_producer", "awaits_work_after_closing_a_pool"])
def test_healthy_job(bench, python, method, name):
    check_silence(bench, job(name, method, python))
