"""When a table of the recorder's is full, the least useful goes first, and the loss is counted."""

import math
import os
import shutil
import signal

import pytest
from harness import PYTHONS, ROOT, functions
from watched import STALL, check, check_silence, record_stall


def names(party):
    return [frame["function"] for frame in party["stack"]]


def losses_with(frames):
    return {"outer_frames"} if frames == 16 else {"outer_frames", "callers"}


@pytest.mark.parametrize(("stacks", "frames"), [(40_000, 16), (200_000, 4), (1_000_000, 1)])
def test_new_native_stacks_keep_ever_fewer_frames(bench, stacks, frames):
    trace = bench.record(bench.scenario("crowded", "distinct_stacks", stacks))
    assert set(trace.losses()) == losses_with(frames) and trace.alarms() == []
    (last,) = trace.events("--last", "1")
    assert names(last) == ["take_last_lock"] + ["comes_last"] * (frames - 1)


def test_stacks_leave_room_under_a_small_cap(bench):
    trace = bench.record(bench.scenario("crowded", "distinct_stacks", 40_000), {"GPUTRACE_MAX_SIZE": "16M"})
    assert set(trace.losses()) == {"outer_frames", "callers"}
    (last,) = trace.events("--last", "1")
    assert names(last)[0] == "take_last_lock"


def test_a_crash_keeps_its_whole_stack(bench):
    command = bench.scenario("crowded", "crashes_after_distinct_stacks", 200_000)
    (culprit,) = bench.record(command, status=-signal.SIGABRT).alarm()["culprits"]
    assert names(culprit).count("comes_last") == 31 and "main" in names(culprit)


def test_no_leak_comes_of_call_sites_that_pass_for_one(bench):
    trace = bench.record(bench.scenario("crowded", "opens_logs_after_distinct_stacks", 1_000_000))
    assert [(finding["kind"], finding["severity"]) for finding in trace.findings()] == [
        ("descriptor-leak", "note")
    ]


def test_sites_that_were_emptied_long_ago_make_way_for_a_leak(bench):
    trace = bench.record(bench.scenario("crowded", "leaks_after_many_bursts", 7000))
    (culprit,) = trace.alarm()["culprits"]
    assert "open_log" in names(culprit) and culprit["count"] > 300 and trace.losses()["allocations"] > 0


def test_generated_code_gives_way_to_that_of_the_program(bench):
    trace = bench.record(bench.scenario("crowded", "generates_code"))
    assert set(trace.losses()) == {"callers"} and trace.findings() == []
    (last,) = trace.events("--last", "1")
    assert names(last).count("comes_last") == 31 and "main" in names(last)


def with_old_plugin(bench, scenario):
    plugin = bench.folder / "installed.so"
    shutil.copy(bench.build / "scenarios/relay.so", plugin)
    os.utime(plugin, (0, 0))
    return bench.scenario("crowded", scenario, plugin)


def test_generated_plugins_give_way_to_an_installed_library(bench):
    trace = bench.record(with_old_plugin(bench, "uses_library_after_generated_plugins"))
    assert set(trace.losses()) == {"stacks", "callers"} and trace.findings() == []
    (last,) = trace.events("--last", "1")
    assert names(last)[:3] == ["take_last_lock", "call_back", "call_through"]


def test_generated_plugins_give_way_to_a_crash(bench):
    trace = bench.record(with_old_plugin(bench, "crashes_in_a_generated_plugin"), status=-signal.SIGABRT)
    assert {"call_back", "main"} <= functions(*trace.alarm()["culprits"])


def job(*arguments):
    return [PYTHONS[0], "-B", ROOT / "tests/scenarios/python/crowded.py", *map(str, arguments)]


def record_python(bench, *arguments):
    """The trace, and the Python frames of the job's last two acquisitions. Its exception is always whole."""
    trace = bench.record(job("fails", *arguments), status=1)
    finding = trace.alarm()
    assert "LookupError in fail" in finding["summary"] and finding["summary"].endswith("no such shard")
    assert names(finding["culprits"][0]) == ["fail", *["comes_last"] * 31, "fails", "run_named", "<module>"]
    takings = [event for event in trace.events("--last", "2000") if "take_lock" in functions(event)]
    return trace, [names(event) for event in takings[-4::2]]


@pytest.mark.parametrize(("stacks", "frames"), [(90_000, 16), (200_000, 4)])
def test_new_python_stacks_keep_ever_fewer_frames(bench, stacks, frames):
    trace, (from_a_file, _) = record_python(bench, "stacks", stacks)
    assert set(trace.losses()) == losses_with(frames)
    assert from_a_file == ["take_lock", "from_a_file"] + ["comes_last"] * (frames - 2)


def test_the_names_of_generated_code_give_way_to_those_from_files(bench):
    trace, (from_a_file, generated) = record_python(bench, "names", "<graph>.{}", 140_000)
    assert set(trace.losses()) == {"python_names"}
    assert from_a_file[:3] == ["take_lock", "from_a_file", "comes_last"]
    assert generated[:3] == ["take_lock", "<unnamed>", "comes_last"]


def test_names_give_way_to_an_exception(bench):
    trace, (from_a_file, _) = record_python(bench, "names", "graph{}.py", 140_000)
    assert set(trace.losses()) == {"python_names"} and from_a_file[:2] == ["take_lock", "<unnamed>"]


def test_the_exceptions_of_futures_give_way_to_an_uncaught_one(bench):
    trace, _ = record_python(bench, "tracebacks", 44_000)
    assert set(trace.losses()) == {"outer_frames"}


def test_a_crash_has_the_names_that_had_given_way(bench):
    trace = bench.record(job("aborts", "names", "<graph>.{}", 40_000), status=-signal.SIGABRT)
    assert "generated" in functions(*trace.alarm()["culprits"]) and "python_names" in trace.losses()


def test_a_function_without_its_name_is_not_taken_to_have_returned(bench):
    check_silence(bench, job("awaits_a_holder_at_work", "names", "<graph>.{}", 40_000))


@pytest.mark.parametrize("scenario", ["one_thread_leaks_many_locks", "many_threads_leak_a_lock"])
@pytest.mark.parametrize("when", ["early", "late"])
def test_the_holds_of_a_site_that_leaks_them_make_way_for_others(bench, scenario, when):
    trace = bench.record_hang(bench.scenario("crowded", scenario, when), STALL)
    finding = trace.alarm()
    assert f"leak_{when}" in functions(*finding["culprits"]) and trace.losses()["holds"] > 0
    assert "leak_one_of_many" not in functions(*finding["culprits"])


def test_no_finding_comes_of_holds_that_made_way(bench):
    trace = bench.record(bench.scenario("crowded", "takes_every_stripe"))
    blocks = math.ceil((5000 - 2100) / 14)
    assert trace.findings() == [] and trace.losses()["holds"] == 2 * 14 * blocks


def test_no_inversion_comes_of_a_gate_that_made_way(bench):
    trace = bench.record(bench.scenario("crowded", "loses_its_gate"))
    assert trace.findings() == [] and trace.losses()["order_facts"] > 0


def test_the_order_of_a_long_chain_of_locks_makes_way(bench):
    trace = bench.record(bench.scenario("crowded", "inverts_after_a_long_chain"))
    assert trace.alarm()["kind"] == "lock-order-inversion" and trace.losses()["order_facts"] > 0


def test_a_lock_whose_hold_made_way_is_still_a_lock(bench):
    check(record_stall(bench, job("deadlocks", "holds")), "deadlock", ["swap"], "threading.Lock")
