"""The recorder under numbers that only a long job reaches."""

import random
import shutil
import time

import pytest
import watched
from rounds_of_locks import check_round_of_locks

pytestmark = pytest.mark.usefixtures("heap_sampling")

MIB = 1 << 20


@pytest.mark.parametrize(
    ("scenario", "count", "locks", "most_bytes"),
    [
        ("live_threads", 10_000, 1_000_000, 1024 * MIB),
        ("short_threads", 100_000, 100_000, 8 * MIB),
        ("short_processes", 10_000, 10_000, 128 * MIB),
        ("distinct_locks", 1_000_000, 2_000_000, 16 * MIB),
    ],
)
def test_many(bench, scenario, count, locks, most_bytes):
    trace = bench.record(bench.scenario("many", scenario, count), timeout=900)
    watched.await_true(lambda: not watched.monitors_of(trace))  # it is still shrinking files
    assert trace.process.stderr == "" and trace.size() <= most_bytes
    assert trace.calls()["pthread_mutex_lock"]["count"] == locks
    assert trace.alarms() == []


@pytest.mark.parametrize(
    ("scenario", "count", "plugin"),
    [
        ("forks_during_dlopen", 10_000, "first_plugin"),
        ("searches_during_failing_dlopen", 200_000, "unloadable"),
    ],
)
def test_beside_a_busy_loader(bench, scenario, count, plugin):
    command = bench.scenario("many", scenario, count, bench.build / f"scenarios/{plugin}.so")
    trace = bench.record(command, timeout=900)
    assert trace.process.stderr == "" and trace.alarms() == []


@pytest.mark.parametrize("seed", range(4))
def test_250_kills_leave_no_torn_event(bench, seed):
    """A fifth come during start-up, and may leave nothing to read."""
    delays = random.Random(seed)
    for number in range(250):
        trace, env = bench.new_trace({"GPUTRACE_RING": 8})
        process = bench.start(bench.scenario("calls", "round_of_locks"), env)
        is_early = number % 5 == 0
        if not is_early:
            bench.await_line(process)
        time.sleep(delays.uniform(0, 0.003))
        bench.kill(process)
        if is_early and (refusal := bench.gputrace("stats", trace.path)).returncode != 0:
            assert refusal.returncode == 2
            assert any(
                cause in refusal.stderr for cause in ("no recorded process", "not a trace", "No such file")
            )
        else:
            check_round_of_locks(trace)
        shutil.rmtree(trace.path, ignore_errors=True)


@pytest.mark.parametrize(
    "scenario",
    [
        "index_publishes_records",
        "map_recycles_entries",
        "addresses_come_and_go",
        "regions_change_hands",
        "table_grows",
        "table_recycles",
        "stacks_have_one_id",
        "rings_change_hands",
        "sites_change_hands",
    ],
)
def test_rings_and_tables_under_thread_sanitizer(bench, scenario):
    process = bench.untraced(["setarch", "-R", bench.build / "soak/tables_tsan", scenario])
    assert (process.returncode, process.stderr) == (0, "")
