"""Runs that did not hang: which of them could have."""

import subprocess

import pytest
from harness import functions


@pytest.mark.parametrize(
    "scenario",
    [
        "mutexes",
        "mutexes_on_the_stack",
        "semaphores",
        "processes",
        "once_between_the_same_barriers",
        "in_one_round_of_a_large_team",
        "in_teams_with_barriers_of_their_own",
        "after_a_handshake_with_each_worker",
        "with_a_lock_held_across_a_barrier",
        "readers_with_a_preferred_writer",
        "among_many_short_lived_locks",
        "among_one_thread_s_many_cycles",
        "among_those_and_many_live_locks",
        "through_a_lock_that_has_gone",
        "after_many_threads",
        "in_two_new_threads_after_many",
    ],
)
def test_an_inversion_is_a_warning_with_both_sides(bench, scenario):
    trace = bench.record(bench.scenario("lock_orders", scenario))
    finding = trace.alarm()
    assert (finding["kind"], finding["severity"]) == ("lock-order-inversion", "warning")
    assert {"insert", "reclaim"} <= {name.partition("<")[0] for name in functions(*finding["culprits"])}
    assert trace.losses() == {}


@pytest.mark.parametrize(
    "scenario",
    [
        "gate",
        "between_different_barriers",
        "before_create_and_after_join",
        "many_threads_one_after_another",
        "ordered_through_a_forgotten_thread",
        "before_fork_and_after_wait",
        "copies_in_a_child",
        "trying",
        "readers",
        "heap_address_reused",
        "mapping_reused",
        "initialized_again",
        "stack_address_reused",
        "semaphore_turns_out_a_signal",
        "overwritten_in_fork_handler",
        "unlocked_by_another_thread",
    ],
)
def test_a_harmless_order_is_no_finding(bench, scenario):
    assert bench.record(bench.scenario("lock_orders", scenario)).findings() == []


@pytest.mark.parametrize("scenario", ["after_many_shared_locks", "after_many_harmless_cycles"])
def test_the_table_does_not_fill_for_good(bench, scenario):
    trace = bench.record(bench.scenario("lock_orders", scenario))
    assert trace.alarm()["kind"] == "lock-order-inversion" and set(trace.losses()) == {"order_facts"}


def test_what_fork_handlers_nest_deeply_is_counted_apart(bench):
    trace = bench.record(bench.scenario("deep_nesting", "holds_a_dozen_at_once"))
    assert trace.losses() == {"deep_nesting": 3} and trace.json("stats")["losses"]["fork_nesting"] == 6
    assert "fork_nesting" not in trace.text("report")


def test_one_thread_with_two_orders_gets_a_note(bench):
    (note,) = bench.record(bench.scenario("lock_orders", "one_thread")).findings()
    assert (note["kind"], note["severity"]) == ("inconsistent-lock-order", "note")


def test_an_allocator_that_hides_frees_raises_no_alarm(bench):
    env = {"LD_PRELOAD": f"{bench.shim}:libjemalloc.so.2"}
    assert bench.record(bench.scenario("lock_orders", "heap_address_reused"), env).alarms() == []
    assert bench.record(bench.scenario("lock_orders", "mutexes"), env).alarm()["severity"] == "warning"


def test_locks_shows_the_graph(bench):
    trace = bench.record(bench.scenario("lock_orders", "gate"))
    graph = trace.json("locks")
    names = [lock["name"] for lock in graph["locks"]]
    assert {(names[edge["from"]], names[edge["to"]], edge["on_cycle"]) for edge in graph["edges"]} == {
        ("gate_lock", "cache_lock", False),
        ("gate_lock", "pool_lock", False),
        ("cache_lock", "pool_lock", True),
        ("pool_lock", "cache_lock", True),
    }
    dot = trace.text("locks", "--dot")
    assert dot.startswith("digraph") and dot.count(" -> ") == 4 and dot.count("color=red") == 2
    assert "3 locks and 4 edges" in trace.text("locks")


def test_locks_ranks_contention_by_time_waited(bench):
    trace, env = bench.new_trace()
    program = bench.start(bench.scenario("calls", "contention"), env, stdin=subprocess.PIPE)
    for waiters in (1, 2):
        bench.await_trace(trace, program, lambda t, count=waiters: len(t.json("locks")["waits"]) == count)
        program.stdin.write("\n")
        program.stdin.flush()
    assert program.wait() == 0
    contention = trace.json("locks")["contention"]
    assert [(row["lock"]["name"].split("::")[-1], row["waits"]) for row in contention] == [
        ("slow_lock", 1),
        ("quick_lock", 1),
    ]
    assert "wait_for" in functions(contention[0])
