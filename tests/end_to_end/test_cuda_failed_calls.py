"""CUDA calls whose failure ends a program, though it is neither sticky nor for want of device memory."""

import signal
import sys

import pytest
from harness import ROOT, functions


def record(bench, *arguments, env=None, status=1):
    return bench.record(bench.scenario("cuda_failed_calls", *arguments), env, status)


@pytest.mark.parametrize(
    ("scenario", "culprits", "says"),
    [
        ("bad_device", ["pick_device"], "an invalid device number (CUDA error 101)"),
        ("bad_device_in_a_child 1", ["pick_device"], "exited with status 1 just after cudaSetDevice"),
        ("frees_twice", ["clear_queue", "drop_batch"], "on what drop_batch"),
        ("fails_in_many_ways_first", ["clear_queue", "drop_batch"], "cudaFree in clear_queue"),
        ("probes_and_then_uses_a_destroyed_stream", ["flush_results", "close_session"], "an invalid handle"),
        ("allocates_during_capture", ["make_workspace"], "graph capture forbids"),
    ],
)
def test_the_call_before_a_failing_exit(bench, scenario, culprits, says):
    finding = record(bench, *scenario.split()).alarm()
    assert (finding["kind"], finding["severity"]) == ("cuda-call-failed", "error")
    assert [culprit["stack"][0]["function"] for culprit in finding["culprits"]] == culprits
    assert says in finding["summary"]


def test_a_child_s_failure_in_a_job_that_succeeds_is_a_note(bench):
    (note,) = record(bench, "bad_device_in_a_child", 0, status=0).findings()
    assert (note["kind"], note["severity"]) == ("cuda-call-failed", "note")


@pytest.mark.parametrize(
    "scenario", ["falls_back_and_fails_otherwise", "frees_twice_while_exiting", "frees_after_a_reset"]
)
def test_a_failure_that_is_not_why_it_exits(bench, scenario):
    assert record(bench, scenario, status=3).findings() == []


def test_the_call_before_an_abort(bench):
    finding = record(bench, "uses_a_destroyed_stream", status=-signal.SIGABRT).alarm()
    assert finding["kind"] == "crash" and "an invalid handle" in finding["summary"]
    assert {"flush_results", "close_session"} <= functions(*finding["culprits"])


@pytest.mark.parametrize(("failing", "piled_up"), [(1, None), (201, 200 << 20)])
def test_the_allocation_before_a_null_pointer(bench, failing, piled_up):
    env = {"SIMULATED_CUDA_FAIL": f"cuMemHostAlloc:{failing}:2"}
    finding = record(bench, "ignores_a_failure", env=env, status=-signal.SIGSEGV).findings()[0]
    first, second = finding["culprits"]
    assert "stage_batch" in functions(first) and "fill_batch" in functions(second)
    assert first.get("bytes") == piled_up


def test_a_leak_whose_releases_all_fail(bench):
    finding = record(bench, "never_frees_the_right_pointer").alarm()
    assert finding["kind"] == "out-of-memory" and "128 times" in finding["summary"]
    assert "release_aligned" in functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("message", "is_blamed"), [("CUDA error: capture failed", True), ("not on cuda:0", False)]
)
def test_the_call_behind_an_exception(bench, message, is_blamed):
    script, runtime = (
        ROOT / "tests/scenarios/python/failed_capture.py",
        bench.build / "simulated/libcudart.so.13",
    )
    env = {"LD_LIBRARY_PATH": runtime.parent}
    finding = bench.record([sys.executable, "-B", script, runtime, message], env, status=1).alarm()
    assert finding["kind"] == "uncaught-exception"
    assert ("make_workspace" in functions(*finding["culprits"])) == is_blamed
