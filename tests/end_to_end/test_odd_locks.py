"""Hangs on locks that cannot work, or that a loop keeps trying or keeps from others."""

import os
from pathlib import Path

import pytest
from harness import functions
from watched import check, check_silence, record_stall


@pytest.mark.parametrize(
    ("scenario", "kind", "severity", "culprits", "says"),
    [
        ("private_mutex_in_shared_memory", "lock-not-shared", "error", ["read_slot"], "process-shared"),
        ("private_semaphore_in_shared_memory", "lock-not-shared", "error", ["await_batch"], "semaphore"),
        ("overwritten_mutex", "lock-damaged", "error", ["read_slot"], "which no thread holds"),
        ("keeps_trying_in_a_cycle", "deadlock", "error", ["evict_blocks", "pin_blocks"], "keeps trying"),
        (
            "both_keep_trying_in_a_cycle",
            "deadlock",
            "error",
            ["evict_blocks", "compact_pool"],
            "keeps trying",
        ),
        (
            "forks_in_a_critical_section",
            "lock-inherited-across-fork",
            "warning",
            ["fork_worker"],
            "at the fork",
        ),
        ("forks_under_a_spin_lock_of_its_own", "spin", "warning", ["start_trimmer", "fork_worker"], "forked"),
        ("loses_a_wakeup_between_processes", "lost-wakeup", "error", ["request_stop"], "without the mutex"),
        ("spins_holding_the_setter_s_lock", "spin", "warning", ["log_progress", "load_expert"], "index_lock"),
    ],
)
def test_hang(bench, scenario, kind, severity, culprits, says):
    trace = record_stall(bench, bench.scenario("odd_locks", scenario))
    assert check(trace, kind, culprits, says)["severity"] == severity


def test_those_who_await_their_turn_at_a_spin_are_not_blamed(bench):
    trace = record_stall(bench, bench.scenario("odd_locks", "spins_with_others_in_line"))
    assert "serve_next" not in functions(*check(trace, "spin", ["spin_in_turn"], "")["culprits"])


@pytest.mark.parametrize(
    "scenario",
    [
        "private_semaphore_for_a_thread",
        "mutex_locked_unseen",
        "serves_after_a_warm_up",
    ],
)
def test_healthy_job(bench, scenario):
    check_silence(bench, bench.scenario("odd_locks", scenario))


def test_a_named_semaphore_is_open_to_clients_until_it_is_unlinked(bench):
    name = f"gputrace-test-{os.getpid()}"
    command = bench.scenario("odd_locks", "serves_at_a_named_semaphore", f"/{name}")
    try:
        check_silence(bench, command)
    finally:
        Path(f"/dev/shm/sem.{name}").unlink(missing_ok=True)
    check(record_stall(bench, [*command, "unlink"]), "standstill", [], name)
