"""A cycle passes through a package's native library, whose own waits have no holder on record."""

import shutil
import sys

import pytest
from harness import ROOT
from watched import check, check_silence, record_stall


def job(bench, name):
    packages = bench.folder / "site-packages"
    packages.mkdir()
    library = shutil.copy(bench.build / "scenarios/calling_back.so", packages)
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/callbacks.py", name, library]


@pytest.mark.parametrize(
    ("name", "kind", "severity", "culprits", "says"),
    [
        ("callback_needs_the_caller_s_lock", "deadlock", "warning", ["look_up"], "waits for that lock"),
        ("callback_awaits_another_user", "deadlock", "error", ["visit", "read_dataset"], "FastRLock"),
        ("forks_beside_another_user", "lock-inherited-across-fork", "error", ["read_dataset"], "at the fork"),
    ],
)
def test_hang(bench, name, kind, severity, culprits, says):
    assert check(record_stall(bench, job(bench, name)), kind, culprits, says)["severity"] == severity


@pytest.mark.parametrize("name", ["callback_is_slow_while_another_needs_the_lock", "another_user_is_slow"])
def test_healthy_job(bench, name):
    check_silence(bench, job(bench, name))
