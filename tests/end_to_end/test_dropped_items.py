"""An item that a multiprocessing.Queue cannot pickle is blamed for the wait that it leaves."""

import pytest
import watched
from harness import PYTHONS, ROOT
from watched import check, record_stall


def job(name, python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/dropped.py", name]


def record(bench, name):
    """With the usual GPUTRACE_STALL: a feeder that has a thousand tracebacks to print takes its time."""
    return bench.record(job(name), status=None)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("name", ["worker_ends", "worker_idles"])
def test_hang(bench, python, name):
    finding = check(record_stall(bench, job(name, python)), "item-dropped", ["answer"], "cannot pickle")
    assert finding["severity"] == "error"


def test_an_item_whose_pickling_recurses(bench):
    check(record_stall(bench, job("item_recurses")), "item-dropped", ["__getattr__"], "RecursionError")


def test_an_item_that_python_drops_silently_is_blamed_on_its_put(bench):
    check(record_stall(bench, job("worker_is_exiting")), "signaller-gone", ["answer_late"], "has ended")


def test_it_is_a_warning_while_others_may_yet_act(bench):
    trace, process = watched.start(bench, job("worker_goes_on"))
    watched.await_snapshots(trace, 2)
    finding = check(watched.end(bench, trace, process), "item-dropped", ["answer"], "cannot pickle")
    assert finding["severity"] == "warning"


def test_it_is_a_note_in_a_job_that_ends_well(bench):
    findings = record(bench, "makes_do").findings()
    assert [(finding["kind"], finding["severity"]) for finding in findings] == [("item-dropped", "note")]


def test_many_leave_room_for_the_exception_that_ends_the_job(bench):
    check(
        record(bench, "drops_many_then_raises"),
        "uncaught-exception",
        ["drops_many_then_raises"],
        "no results",
    )
