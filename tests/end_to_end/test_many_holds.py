"""The holds on record are the locks that are held, however many those are."""

import contextlib
import sqlite3

import pytest
from harness import PYTHONS


def holds_by_process(trace):
    database = trace.path.parent / "holds.sqlite"
    trace.text("export", "--format", "sqlite", "-o", database)
    holds = {}
    with contextlib.closing(sqlite3.connect(database)) as connection:
        query = "SELECT process, address FROM holds WHERE lock != 'the GIL' ORDER BY address"
        for process, address in connection.execute(query):
            holds.setdefault(process, []).append(address)
    return holds


@pytest.mark.parametrize(("seed", "last_takes"), [(1, 0), (2, 5), (3, 50), (4, 95)])
def test_after_random_calls(bench, seed, last_takes):
    trace = bench.record(
        bench.scenario("many_holds", "churns", seed, last_takes), {"GPUTRACE_SKIP": "monitor"}
    )
    held = sorted(map(int, trace.process.stdout.split()))
    assert list(holds_by_process(trace).values()) == [held, held] and "holds" not in trace.losses()


@pytest.mark.parametrize("python", PYTHONS)
def test_the_try_of_a_simple_queue_is_only_counted(bench, python):
    """CPython waits for ever if the timeout runs out during that try, so it must not be slow."""
    job = """if True:
        import _queue, os, sys
        if not hasattr(_queue, "__file__"):
            sys.exit(77)
        queues = [_queue.SimpleQueue() for _ in range(50)]
        for queue in queues:
            try:
                queue.get(False)
            except _queue.Empty:
                pass
        os._exit(0)
    """
    trace = bench.record([python, "-c", job], status=None)
    if trace.process.returncode == 77 or not bench.is_older(python, 13):
        pytest.skip("its queue has no semaphore, or is built in")
    assert holds_by_process(trace) == {} and trace.calls()["sem_trywait"]["count"] >= 100
    modules = {
        frame["module"] or "" for event in trace.events("--call", "sem_trywait") for frame in event["stack"]
    }
    assert modules and not any("_queue" in module for module in modules)
