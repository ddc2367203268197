"""A TCP connection within the job deadlocks as a pipe does."""

import sys

import pytest
from harness import ROOT
from watched import check, check_silence, record_stall


def job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/connections.py", name]


@pytest.mark.parametrize(
    ("name", "worker"),
    [
        ("both_send_first", "send_gradients"),
        ("both_receive_first", "receive_weights"),
        ("joins_before_it_receives", "send_gradients"),
    ],
)
def test_hang(bench, name, worker):
    check(record_stall(bench, job(name)), "pipe-deadlock", [name, worker], "socket")


@pytest.mark.parametrize("name", ["sends_to_a_slow_worker", "awaits_a_slow_worker"])
def test_healthy_job(bench, name):
    check_silence(bench, job(name))
