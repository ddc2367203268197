"""A thread that yields is waiting, unless it is at a library's barrier between the steps of its work."""

import sys

from harness import ROOT
from watched import check, check_silence, record_stall


def job(bench, name):
    library = bench.build / "scenarios/yielding_team.so"
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/yielding.py", name, library]


def test_a_loop_that_advances_is_at_work(bench):
    check_silence(bench, job(bench, "computes_with_a_team"))


def test_one_call_that_never_returns_is_a_spin(bench):
    check(
        record_stall(bench, job(bench, "awaits_a_lost_member")), "spin", ["awaits_a_lost_member"], "spinning"
    )
