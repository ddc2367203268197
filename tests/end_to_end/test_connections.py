"""Waits at connections within the job."""

import sys

import pytest
from harness import ROOT, functions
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


@pytest.mark.parametrize(
    "name",
    [
        "sends_to_a_slow_worker",
        "awaits_a_slow_worker",
        "server_has_lost_a_handler",
        "server_is_slow_to_start",
        "coroutine_calls_a_server_that_is_slow_to_start",
    ],
)
def test_healthy_job(bench, name):
    check_silence(bench, job(name))


@pytest.mark.parametrize("name", ["worker_dies_before_it_connects", "worker_dies_before_it_opens_a_fifo"])
def test_a_worker_that_was_to_connect(bench, name):
    finding = check(record_stall(bench, job(name)), "worker-died", ["read_config"], "KeyError")
    assert finding["severity"] == "warning"


@pytest.mark.parametrize(
    ("name", "kind", "culprit"),
    [
        ("server_calls_itself", "self-deadlock", "ask"),
        ("coroutine_calls_its_own_server", "event-loop-blocked", "ask"),
        ("server_s_thread_dies", "signaller-gone", "read_config"),
    ],
)
def test_a_connection_that_its_own_server_does_not_accept(bench, name, kind, culprit):
    check(record_stall(bench, job(name)), kind, [culprit], "has not accepted")


def test_a_manager_s_dead_client_is_blamed(bench):
    trace = record_stall(bench, job("manager_s_client_dies_with_a_lock"))
    finding = check(trace, "lock-holder-exited", ["update_stats"], "SIGKILL")
    assert "manager_s_client_dies_with_a_lock" in functions(*finding["victims"])


def test_a_deadlock_inside_a_manager_blames_its_clients(bench):
    trace = record_stall(bench, job("manager_s_locks_are_crossed"))
    check(trace, "deadlock", ["transfer", "refund"], "in transfer (connections.py:")


def test_a_manager_s_bystander_is_not_blamed(bench):
    finding = check(record_stall(bench, job("manager_has_a_bystander_too")), "deadlock", [], "Manager")
    assert "await_turn" not in functions(*finding["culprits"]) and "refund" in functions(*finding["victims"])


@pytest.mark.parametrize("name", ["workers_both_receive_first", "workers_both_receive_first_over_tcp"])
def test_a_parent_that_has_copies_of_both_ends_is_only_a_victim(bench, name):
    finding = check(record_stall(bench, job(name)), "pipe-deadlock", ["first_stage", "second_stage"], "")
    assert len(finding["culprits"]) == 2 and "join_stages" in functions(*finding["victims"])
