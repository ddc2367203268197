"""A run stays under its cap, ended processes shrink, and no finding comes of what was lost."""

import contextlib
import time

import pytest
from harness import PATIENCE, functions

MIB = 1 << 20


def size_of(trace):
    """While the monitor removes files."""
    total = 0
    for file in trace.path.rglob("*.gpt"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def test_at_the_cap_threads_keep_their_small_rings(bench):
    trace = bench.record(bench.scenario("many", "live_threads_in_turn", 100), {"GPUTRACE_MAX_SIZE": "8M"})
    assert size_of(trace) <= 8 * MIB and trace.process.stderr == ""
    assert set(trace.losses()) == {"size_cap"} and trace.alarms() == []
    assert trace.calls()["pthread_mutex_lock"]["count"] == 100 * 100


def test_without_a_monitor_processes_are_left_out_and_counted(bench):
    env = {"GPUTRACE_MAX_SIZE": "1024k", "GPUTRACE_SKIP": "monitor"}
    trace = bench.record(bench.scenario("many", "short_processes", 200), env)
    (complaint,) = trace.process.stderr.splitlines()
    assert "GPUTRACE_MAX_SIZE" in complaint and size_of(trace) <= MIB
    recorded = len(list(trace.path.rglob("*.gpt")))
    assert 5 < recorded < 200 and trace.losses()["size_cap"] >= 201 - recorded
    assert trace.alarms() == []


def test_a_short_job_keeps_all_its_events(bench):
    trace = bench.record_until_ready(bench.scenario("many", "workers", 12), then=0.5)
    assert len(trace.events("--call", "pthread_mutex_lock")) == 12 * 1000 + 1


def run_until_smaller(bench, workers, cap, size, scenario="workers"):
    trace, env = bench.new_trace({"GPUTRACE_MAX_SIZE": cap})
    job = bench.start(bench.scenario("many", scenario, workers), env)
    bench.await_line(job)
    deadline = time.monotonic() + PATIENCE
    sizes = []
    while len(set(sizes[-5:])) != 1 or len(sizes) < 5 or sizes[-1] > size:
        assert time.monotonic() < deadline, sizes[-1]
        time.sleep(0.1)
        sizes.append(size_of(trace))
    bench.kill(job)
    return trace


def test_old_workers_shrink_and_go_while_counts_and_deaths_stay(bench):
    # Whole, they would take over 60 MiB.
    trace = run_until_smaller(bench, 400, "128M", 14 * MIB)
    assert trace.calls()["pthread_mutex_lock"]["count"] == 400 * 1000 + 1
    assert 400 - len(list(trace.path.rglob("*.gpt"))) + 2 == trace.losses()["size_cap"] > 0

    processes = [process for process in trace.json("report")["run"]["processes"] if process["pid"] != 0]
    _, killed, oldest, *_, latest = processes
    assert killed["ending"] == {"state": "killed", "signal": 9}
    events = {
        name: trace.events("--pid", process["pid"], "--call", "pthread_mutex_*")
        for name, process in {"killed": killed, "oldest": oldest, "latest": latest}.items()
    }
    assert len(events["killed"]) == len(events["latest"]) == 2000
    assert 0 < len(events["oldest"]) < 32 and {"take_locks", "main"} <= functions(*events["oldest"])


def test_near_the_cap_the_monitor_makes_room(bench):
    trace = run_until_smaller(bench, 100, "4M", 3 * MIB)
    assert trace.losses()["size_cap"] > 0
    assert {"state": "killed", "signal": 9} in [p["ending"] for p in trace.json("report")["run"]["processes"]]


def test_holders_of_shared_locks_make_room_too(bench):
    trace = run_until_smaller(bench, 200, "2M", 3 * MIB // 2, "workers_that_die_with_a_lock")
    assert trace.losses()["size_cap"] > 0 and trace.alarms() == []


@pytest.mark.parametrize("scenario", ["waits_for_locks_at_one_address", "loads_plugins_at_one_address"])
def test_reusing_an_address_takes_no_more_memory(bench, scenario):
    trace = bench.record(bench.scenario("many", scenario, 200, bench.build / "scenarios/first_plugin.so"))
    assert trace.losses() == {} and trace.alarms() == []
