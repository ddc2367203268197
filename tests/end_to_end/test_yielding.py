"""A thread at full speed is waiting, unless it is between steps or its progress is only hard to see."""

import shutil

import pytest
from harness import PYTHONS, ROOT
from watched import check, check_silence, record_stall


def job(bench, name, python=PYTHONS[0]):
    library = bench.folder / "site-packages/yielding_team.so"
    library.parent.mkdir()
    shutil.copy(bench.build / "scenarios/yielding_team.so", library)
    return [python, "-B", ROOT / "tests/scenarios/python/yielding.py", name, library]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "name",
    [
        "computes_with_a_team",
        "leaves_the_steps_to_the_library",
        "searches",
        "counts_in_a_closure",
        "fibonacci",
    ],
)
def test_python_at_work(bench, python, name):
    check_silence(bench, job(bench, name, python))


@pytest.mark.parametrize(
    "name",
    ["awaits_a_lost_member", "looks_through_a_list_for_ever", "cycles_through_flags", "asks_its_futures"],
)
def test_python_in_a_spin(bench, name):
    check(record_stall(bench, job(bench, name)), "spin", [name], "spinning")


def test_threads_that_take_turns_are_at_work(bench):
    check_silence(bench, bench.scenario("teams", "takes_turns"))


def test_global_counts_of_attempts_are_no_work(bench):
    trace = record_stall(bench, bench.scenario("teams", "counts_its_attempts"))
    check(trace, "spin", ["counts_its_attempts"], "spinning")
