"""A counting semaphore that has run out is blamed on whoever kept its places."""

import pytest
from harness import PYTHONS, ROOT, functions
from watched import check, check_silence, record_stall

BOTH = ["threads", "processes"]


def job(name, workers, python=PYTHONS[0]):
    return [python, "-B", ROOT / "tests/scenarios/python/places.py", name, workers]


def check_leak(trace, culprit, count):
    finding = check(trace, "lock-leaked", [culprit], f"{count} places were taken in {culprit} ")
    assert sum(party["count"] for party in finding["culprits"]) == count
    assert "upload" not in functions(*finding["culprits"])


@pytest.mark.parametrize("scenario", ["in_the_main_thread", "after_a_crowd", "in_children"])
def test_native_leak(bench, scenario):
    check_leak(record_stall(bench, bench.scenario("places", scenario)), "fetch", 3)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("workers", BOTH)
@pytest.mark.parametrize("name", ["alone", "keepers_end", "after_failed_attempts", "in_a_server"])
def test_python_leak(bench, python, name, workers):
    check_leak(record_stall(bench, job(name, workers, python)), "fetch", 2)


@pytest.mark.parametrize(
    ("name", "culprit"),
    [("comes_round_again", "comes_round_again"), ("after_many_threads", "fetch"), ("in_a_pool", "fetch")],
)
def test_python_leak_among_threads(bench, name, culprit):
    check_leak(record_stall(bench, job(name, "threads")), culprit, 2)


@pytest.mark.parametrize(
    ("name", "kind", "culprits", "says"),
    [
        ("through_a_helper", "standstill", ["query"], "threading.Semaphore.acquire"),
        ("keeper_raises", "signaller-gone", ["take_and_raise", "check_out"], "bad shard"),
        ("keepers_wait", "standstill", ["wait_with_a_place"], "threading.Semaphore.acquire"),
    ],
)
def test_other_verdicts_show_the_keepers(bench, name, kind, culprits, says):
    check(record_stall(bench, job(name, "threads")), kind, culprits, says)


def test_a_multiprocessing_semaphore_is_not_called_a_lock(bench):
    trace = record_stall(bench, job("keepers_wait", "processes"))
    check(trace, "standstill", ["wait_with_a_place"], "the multiprocessing semaphore made at places.py")


@pytest.mark.parametrize("workers", BOTH)
@pytest.mark.parametrize(
    "name",
    [
        "keepers_are_slow",
        "one_place_is_left",
        "hands_places_over",
        "hands_its_first_places_over",
        "hands_over_after_a_return",
        "awaits_a_refill",
        "awaits_the_handler",
    ],
)
def test_healthy_job(bench, name, workers):
    check_silence(bench, job(name, workers))


def test_places_that_were_given_back_together_are_not_kept(bench):
    check_silence(bench, job("gives_back_two_at_once", "threads"))
