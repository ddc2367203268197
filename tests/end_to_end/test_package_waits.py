"""Waits inside the real filelock and ZeroMQ."""

import sys

import pytest
import watched
from harness import ROOT
from watched import check, record_stall


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/packages.py", name]


@pytest.mark.parametrize(
    ("name", "kind", "culprit", "says"),
    [
        ("joins_a_child_under_the_lock", "file-lock-kept", "joins_a_child_under_the_lock", "/cache.lock"),
        ("awaits_a_pool_under_the_lock", "file-lock-kept", "awaits_a_pool_under_the_lock", "/cache.lock"),
        ("engine_dies", "worker-died", "generate", "waits in ZeroMQ"),
    ],
)
def test_hang(bench, name, kind, culprit, says):
    check(record_stall(bench, job(name)), kind, [culprit], says)


@pytest.mark.parametrize(
    "name",
    [
        "child_will_give_up",
        "waits_for_a_slow_download",
        "waits_for_a_slow_thread",
        "waits_for_a_shell_script",
        "will_stop_awaiting_its_pool",
        "child_may_be_cancelled",
        "engine_is_slow",
        "service_has_lost_a_helper",
        "service_has_probed_for_a_package",
    ],
)
def test_healthy_job(bench, name):
    watched.check_silence(bench, job(name))
