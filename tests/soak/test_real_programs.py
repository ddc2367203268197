"""Real programs give the same results as untraced, raise no alarm, and get libunwind's stacks.

TORCH_PYTHON, TENSORFLOW_PYTHON, JAX_PYTHON and NUMPY_PYTHON name Pythons that have those packages.
"""

import os
import re
import shutil
import sys

import pytest
from harness import ROOT, functions

pytestmark = pytest.mark.usefixtures("heap_sampling")

PROGRAMS = ROOT / "tests/soak/programs"
TIMEOUT = 1800


def python_with(package):
    python = os.environ.get(f"{package.upper()}_PYTHON")
    return [python or pytest.skip(f"set {package.upper()}_PYTHON"), PROGRAMS / f"on_{package}.py"]


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def compiled(bench, compiler, *flags):
    command = [installed(compiler), "-O1", "-pthread", *flags, PROGRAMS / "threads.cpp", "-o", "program"]
    if bench.untraced(command, timeout=TIMEOUT).returncode != 0:
        pytest.skip(f"{compiler} cannot build with {flags}")
    return ["setarch", "-R", "./program"]


COMMANDS = {
    "torch": lambda bench: python_with("torch"),
    "tensorflow": lambda bench: python_with("tensorflow"),
    "jax": lambda bench: python_with("jax"),
    "numpy": lambda bench: python_with("numpy"),
    "openmp": lambda bench: compiled(bench, "g++", "-fopenmp"),
    "java": lambda bench: [installed("java"), PROGRAMS / "Threads.java"],
    "node": lambda bench: [installed("node"), PROGRAMS / "workers.js"],
    "bash": lambda bench: [
        "bash",
        "-c",
        "for i in {1..50}; do (seq $i | tail -1 > $i) & done; wait; cat {1..50}",
    ],
    "gcc": lambda bench: [installed("g++"), "-O2", "-pipe", "-S", "-o-", PROGRAMS / "threads.cpp"],
    "asan": lambda bench: compiled(bench, "g++", "-fsanitize=address,undefined"),
    "tsan": lambda bench: compiled(bench, "g++", "-fsanitize=thread"),
    "clang_asan": lambda bench: compiled(bench, "clang++", "-fsanitize=address"),
    "clang_tsan": lambda bench: compiled(bench, "clang++", "-fsanitize=thread"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_same_as_untraced(bench, name):
    command = COMMANDS[name](bench)
    untraced = bench.untraced(command, timeout=TIMEOUT)
    assert untraced.returncode == 0 and untraced.stdout, untraced.stderr
    trace = bench.record(command, timeout=TIMEOUT)
    assert trace.process.stdout == untraced.stdout and "gputrace" not in trace.process.stderr
    assert trace.alarms() == [], trace.text("report")


@pytest.mark.parametrize("name", ["torch", "tensorflow", "jax", "numpy", "java", "node"])
def test_stacks_equal_those_of_libunwind(bench, name):
    env = {"LD_PRELOAD": bench.build / "soak/stack_checker.so"}
    process = bench.untraced(COMMANDS[name](bench), env, timeout=TIMEOUT)
    totals = re.findall(r"stacks: (\d+) equal, (\d+) cut short, (\d+) disputed, (\d+) wrong", process.stderr)
    equal, cut_short, disputed, wrong = (sum(map(int, column)) for column in zip(*totals))
    print(f"{name}: {equal} equal, {cut_short} cut short, {disputed} equal to libgcc's only, {wrong} wrong")
    assert process.returncode == 0 and equal > 1000 and wrong == 0, process.stderr[-20_000:]


def test_a_tensorflow_loop_that_grows_its_graph_is_blamed_until_it_is_repaired(bench):
    command = [python_with("tensorflow")[0], PROGRAMS / "tensorflow_graph.py"]
    alarms = bench.record([*command, "growing"], timeout=TIMEOUT).alarms()
    assert alarms and alarms[0]["kind"] == "host-memory-leak"
    assert all("add_nodes" in functions(*alarm["culprits"]) for alarm in alarms)
    assert bench.record([*command, "repaired"], timeout=TIMEOUT).alarms() == []


@pytest.mark.parametrize("stressor", ["pthread", "mutex", "sem", "fork", "vfork"])
def test_stress_ng(bench, stressor):
    command = [installed("stress-ng"), f"--{stressor}", "2", "--verify", "--timeout", "2"]
    trace = bench.record(command, status=None, timeout=TIMEOUT)
    # Some stressors fail on some machines by themselves.
    assert trace.process.returncode in (0, bench.untraced(command, timeout=TIMEOUT).returncode)
    assert "gputrace" not in trace.process.stderr
    assert trace.alarms() == [], trace.text("report")


# test_threading and test_subprocess are part of `make test`.
@pytest.mark.parametrize(
    "suite",
    [
        "multiprocessing_fork",
        "multiprocessing_spawn",
        "signal",
        "ctypes",
        "faulthandler",
        "concurrent_futures",
    ],
)
def test_cpython_s_own_suite(bench, suite):
    pythons = filter(os.path.exists, (sys.executable, "/usr/bin/python3"))
    able = [p for p in pythons if bench.untraced([p, "-c", f"import test.test_{suite}"]).returncode == 0]
    if not able:
        pytest.skip("no Python has this part of the test package")
    command = [able[0], "-m", "test", "-v", f"test_{suite}"]

    def outcome(process):
        failed = set(re.findall(r"^(?:FAIL|ERROR): (.*)", process.stdout, re.MULTILINE))
        return failed, re.findall(r"^Ran (\d+) tests", process.stdout, re.MULTILINE)

    failed, ran = outcome(bench.record(command, status=None, timeout=TIMEOUT).process)
    assert ran
    # Some of these tests fail on some machines by themselves.
    assert not failed or (failed, ran) == outcome(bench.untraced(command, timeout=TIMEOUT))
