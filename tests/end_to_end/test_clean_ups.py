"""What a Python job releases at its end was a leak, unless its own code did that."""

import pytest
from harness import PYTHONS, ROOT, functions

pytestmark = pytest.mark.parametrize("python", PYTHONS)


def record(bench, python, ending, resource):
    command = [python, "-B", ROOT / "tests/scenarios/python/clean_ups.py", ending, resource]
    return bench.record(command, {"GPUTRACE_HEAP": int(resource == "host-memory")})


@pytest.mark.parametrize(
    ("ending", "resource"),
    [
        ("clears", "descriptor"),
        ("clears", "shared-memory"),
        ("clears", "host-memory"),
        ("leaves_a_with", "descriptor"),
    ],
)
def test_what_the_program_releases_is_no_leak(bench, python, ending, resource):
    assert record(bench, python, ending, resource).alarms() == []


@pytest.mark.parametrize(
    ("ending", "resource"),
    [
        ("returns", "descriptor"),
        ("returns", "host-memory"),
        ("returns_to_a_line_that_pops", "descriptor"),
        ("returns_from_a_pool", "descriptor"),
        ("catches_a_failure", "descriptor"),
        ("exits", "shared-memory"),
        ("exits_and_frees_a_third", "host-memory"),
        ("leaves_it_to_logging", "descriptor"),
        ("clears_after_ctrl_c", "descriptor"),
    ],
)
def test_what_only_the_end_releases_is_a_leak(bench, python, ending, resource):
    finding = record(bench, python, ending, resource).alarm()
    assert finding["kind"] == f"{resource}-leak" and "pile_up" in functions(*finding["culprits"])
