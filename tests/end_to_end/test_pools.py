"""A multiprocessing.Pool that will deliver nothing more, though its threads are busy."""

import contextlib
import signal
import subprocess

import pytest
import watched
from harness import PATIENCE, PYTHONS, ROOT, functions
from watched import check, check_silence, record_stall


def job(name, method="fork", python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/pools.py", name, method]


def start(bench, command, env=None):
    """A thousand tracebacks would fill a pipe."""
    return watched.start(bench, ["sh", "-c", 'exec "$@" 2>/dev/null', "sh", *command], env)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "kind", "culprit", "says", "advises"),
    [
        (
            "exception_cannot_be_unpickled",
            "signaller-gone",
            "exception_cannot_be_unpickled",
            "TypeError",
            "unpickled",
        ),
        ("callback_raises", "signaller-gone", "store", "disk full", "must not raise"),
        ("callback_awaits_its_pool", "self-deadlock", "follow_up", "callback", "apply_async"),
        ("callback_needs_the_waiter_s_lock", "deadlock", "count", "lock", "lock"),
        ("tasks_await_their_pool", "standstill", "await_subtask", "Pool.apply", "pool of their own"),
        ("task_awaits_its_copy_of_an_event", "standstill", "await_weights", "Event.wait", "its own copy"),
        ("executor_s_task_awaits_an_event", "standstill", "await_weights", "Event.wait", "its own copy"),
        ("thread_s_task_awaits_an_event", "standstill", "await_weights", "Event.wait", "left out"),
        ("hangs_long_after_a_pool_was_closed", "standstill", "await_weights", "Event.wait", "left out"),
        ("task_awaits_its_parent_s_loop", "threads-lost-in-fork", "start_io_loop", "event loop", "spawn"),
        ("child_fills_its_copy_of_a_queue", "standstill", "score", "on a copy", "its own copy"),
        ("is_used_in_an_import", "deadlock", "build_vocabulary", "being imported", "afterwards"),
    ],
)
def test_hang(bench, python, name, kind, culprit, says, advises):
    trace = record_stall(bench, job(name, python=python))
    assert advises in check(trace, kind, [culprit], says)["advice"]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("leave", "method", "advises"),
    [
        ("sys.exit()", "fork", "Return from the task"),
        ("raise SystemExit", "spawn", "Return from the task"),
        ("os._exit(0)", "forkserver", "Return from the task"),
        ("exit(1)", "fork", "Find out why"),
    ],
)
def test_a_task_that_exits(bench, python, leave, method, advises):
    trace = record_stall(bench, [*job("task_exits", method, python), leave])
    assert advises in check(trace, "worker-died", ["skip_shard"], "exited")["advice"]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("name", "method", "culprit", "says", "advises"),
    [
        ("initializer_raises", "fork", "load_model", "no device", "initializer"),
        ("initializer_raises", "spawn", "load_model", "no device", "initializer"),
        ("initializer_raises", "forkserver", "load_model", "no device", "initializer"),
        ("lacks_main_guard", "spawn", "lacks_main_guard", "start a new process", "__main__"),
    ],
)
def test_workers_die_as_they_start(bench, python, name, method, culprit, says, advises):
    trace, process = start(bench, job(name, method, python))
    watched.await_true(lambda: has_files(trace, 4) and trace.alarms())
    finding = check(watched.end(bench, trace, process), "worker-died", [culprit], says)
    assert advises in finding["advice"] and name in functions(*finding["victims"])


@pytest.mark.parametrize("python", PYTHONS)
def test_a_fork_server_that_outlives_a_main_module_with_no_guard(bench, python):
    if bench.is_older(python, 15):
        pytest.skip("from Python 3.15")
    trace, process = start(bench, job("lacks_main_guard", "forkserver", python))
    watched.await_true(lambda: has_files(trace, 6) and trace.alarms())
    check(watched.end(bench, trace, process), "worker-died", ["lacks_main_guard"], "start a new process")


def has_files(trace, count):
    return len(list(trace.path.glob("*/*.gpt"))) >= count


def test_failing_starts_are_found_after_ctrl_c_with_no_monitor(bench):
    trace, process = start(bench, job("initializer_raises"), {"GPUTRACE_SKIP": "monitor"})
    watched.await_true(lambda: has_files(trace, 4) and trace.alarms())
    # A Python that forks this fast misses a few Ctrl-Cs in a hundred, traced or not.
    for _ in range(PATIENCE // 5):
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
    assert process.returncode is not None
    check(trace, "worker-died", ["load_model"], "waits in multiprocessing.Pool.map")


@pytest.mark.parametrize(
    "name",
    [
        "callback_is_slow",
        "callback_awaits_another_pool",
        "another_pool_is_broken",
        "starts_fail_for_a_moment",
        "one_task_waits_and_one_sleeps",
        "task_awaits_its_own_loop",
    ],
)
def test_healthy_job(bench, name):
    check_silence(bench, job(name))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_one_worker_that_starts_is_enough(bench, method):
    trace, process = start(bench, job("one_worker_starts", method))
    watched.await_true(lambda: has_files(trace, 50))
    assert trace.alarms() == []
    assert watched.end(bench, trace, process).alarms() == []


def test_the_locks_that_many_pools_leave_held_are_counted(bench):
    script = "import multiprocessing as m\nfor _ in range(40): m.get_context('fork').Pool(1).terminate()"
    trace = bench.record([PYTHONS[0], "-c", script])
    assert 0 < trace.json("stats")["losses"]["closed_holds"] <= 40 - 16 and "Blind spot" not in trace.text(
        "report"
    )
