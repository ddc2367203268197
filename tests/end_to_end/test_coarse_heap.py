"""Host memory with no GPUTRACE_HEAP: coarse samples name lines, and by themselves raise no alarm."""

import sys

import pytest
import watched
from harness import ROOT, functions


def record(bench, *arguments, env=None):
    command = [sys.executable, "-B", ROOT / "tests/scenarios/python/resident.py", *arguments]
    trace = bench.record(command, {"GPUTRACE_STALL": 0.2} | (env or {}))
    watched.await_true(lambda: not watched.monitors_of(trace))
    return trace


def host_sites(trace):
    return [site for site in trace.json("leaks")["sites"] if site["resource"] == "host_memory"]


@pytest.mark.parametrize("keep", ["keep_blocks", "keep_objects"])
def test_the_line_behind_a_growing_process_is_named(bench, keep):
    trace = record(bench, "grows", keep)
    assert trace.alarms() == []
    largest = max(host_sites(trace), key=lambda site: site["peak"])
    # The estimate's standard deviation is under 45 MiB.
    assert keep in functions(largest) and 200 << 20 < largest["peak"] < 700 << 20


def test_memory_that_turns_over_is_no_finding(bench):
    assert record(bench, "turns_over").findings() == []


def test_small_processes_are_not_sampled(bench):
    assert host_sites(record(bench, "has_small_workers")) == []


def test_sampling_can_be_turned_off(bench):
    assert host_sites(record(bench, "turns_over", env={"GPUTRACE_HEAP": 0})) == []


def test_a_slow_import_is_no_growth(bench):
    package = bench.folder / "site-packages"
    package.mkdir()
    (package / "framework.py").write_text(
        "import time\ntables = [time.sleep(0.01) or b'x' * (3 << 19) for _ in range(300)]\n"
    )
    trace = bench.record(
        [sys.executable, "-c", "import framework"], {"GPUTRACE_STALL": 0.2, "PYTHONPATH": package}
    )
    watched.await_true(lambda: not watched.monitors_of(trace))
    assert "host-memory-growth" not in [finding["kind"] for finding in trace.findings()]


def test_the_latest_samples_are_not_missing_from_an_amount(bench):
    # Nearly every such block is sampled. The first eight come before sampling begins, and the last waits.
    script = "import os\nkept = [bytes((4 << 20) - 100) for _ in range(40)]\nos._exit(0)"
    trace = bench.record([sys.executable, "-c", script])
    assert 30 << 22 <= max(site["peak"] for site in host_sites(trace)) <= 40 << 22
