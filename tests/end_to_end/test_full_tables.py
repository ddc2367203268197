"""When a table of the recorder's is full, the least useful goes first, and the loss is counted."""

import signal

import pytest
from harness import PYTHONS, ROOT, functions
from watched import STALL


def names(party):
    return [frame["function"] for frame in party["stack"]]


@pytest.mark.parametrize(("stacks", "frames"), [(40_000, 16), (200_000, 4), (1_000_000, 1)])
def test_new_native_stacks_keep_ever_fewer_frames(bench, stacks, frames):
    trace = bench.record(bench.scenario("crowded", "distinct_stacks", stacks))
    assert set(trace.losses()) == {"outer_frames"} and trace.alarms() == []
    (last,) = trace.events("--last", "1")
    assert names(last) == ["take_last_lock"] + ["comes_last"] * (frames - 1)


def test_a_crash_keeps_its_whole_stack(bench):
    command = bench.scenario("crowded", "crashes_after_distinct_stacks", 200_000)
    (culprit,) = bench.record(command, status=-signal.SIGABRT).alarm()["culprits"]
    assert names(culprit).count("comes_last") == 31 and "main" in names(culprit)


def record_python(bench, *arguments):
    """The trace, and the Python frames of the job's last two acquisitions. Its exception is always whole."""
    trace = bench.record(
        [PYTHONS[0], "-B", ROOT / "tests/scenarios/python/crowded.py", *map(str, arguments)], status=1
    )
    finding = trace.alarm()
    assert "LookupError in fail" in finding["summary"] and finding["summary"].endswith("no such shard")
    assert names(finding["culprits"][0]) == ["fail", *["comes_last"] * 31, "<module>"]
    takings = [event for event in trace.events("--last", "2000") if "take_lock" in functions(event)]
    return trace, [names(event) for event in takings[-4::2]]


@pytest.mark.parametrize(("stacks", "frames"), [(90_000, 16), (200_000, 4)])
def test_new_python_stacks_keep_ever_fewer_frames(bench, stacks, frames):
    trace, (from_a_file, _) = record_python(bench, "stacks", stacks)
    assert set(trace.losses()) == {"outer_frames"}
    assert from_a_file == ["take_lock", "from_a_file"] + ["comes_last"] * (frames - 2)


def test_the_names_of_generated_code_give_way_to_those_from_files(bench):
    trace, (from_a_file, generated) = record_python(bench, "names", "<graph>.{}", 140_000)
    assert set(trace.losses()) == {"python_names"}
    assert from_a_file[:3] == ["take_lock", "from_a_file", "comes_last"]
    assert generated[:3] == ["take_lock", "<unnamed>", "comes_last"]


def test_names_give_way_to_an_exception(bench):
    trace, (from_a_file, _) = record_python(bench, "names", "graph{}.py", 140_000)
    assert set(trace.losses()) == {"python_names"} and from_a_file[:2] == ["take_lock", "<unnamed>"]


@pytest.mark.parametrize("scenario", ["one_thread_leaks_many_locks", "many_threads_leak_a_lock"])
@pytest.mark.parametrize("when", ["early", "late"])
def test_the_holds_of_a_site_that_leaks_them_make_way_for_others(bench, scenario, when):
    trace = bench.record_hang(bench.scenario("crowded", scenario, when), STALL)
    finding = trace.alarm()
    assert f"leak_{when}" in functions(*finding["culprits"]) and trace.losses()["holds"] > 0
    assert "leak_one_of_many" not in functions(*finding["culprits"])


def test_no_finding_comes_of_holds_that_made_way(bench):
    trace = bench.record(bench.scenario("crowded", "takes_every_stripe"))
    assert trace.findings() == [] and trace.losses()["holds"] == 2 * (5000 - 2100)
