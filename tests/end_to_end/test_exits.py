"""A Python program that leaves by sys.exit or the like."""

import sys

import pytest
from harness import PYTHONS

CATCHES = """
import sys
def train():
    open("/no/such/shard")
try:
    train()
except OSError:
    sys.exit({})
"""


def check_only_the_exit_is_told(bench, command, status):
    kinds = [finding["kind"] for finding in bench.record(command, status=status).findings()]
    assert kinds == (["exited"] if status else [])


@pytest.mark.parametrize("python", PYTHONS)
def test_an_exception_that_is_caught_only_to_exit(bench, python):
    summary = bench.record([python, "-c", CATCHES.format(1)], status=1).alarm()["summary"]
    assert "after catching FileNotFoundError in train" in summary and summary.endswith(": /no/such/shard")
    for argument, status in [("", 0), ("None", 0), ("False", 0), ("99", 99), ("1 << 70", 255)]:
        check_only_the_exit_is_told(bench, [python, "-c", CATCHES.format(argument)], status)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("leave", ["exit({})", "raise SystemExit({})"])
def test_other_ways_to_exit_count_as_sys_exit(bench, python, leave):
    script = CATCHES.replace("sys.exit({})", leave)
    summary = bench.record([python, "-c", script.format("'no data'")], status=1).alarm()["summary"]
    assert "after catching FileNotFoundError in train" in summary
    for argument, status in [("", 0), ("99", 99)]:
        check_only_the_exit_is_told(bench, [python, "-c", script.format(argument)], status)


@pytest.mark.parametrize("python", PYTHONS)
def test_an_exit_that_is_passed_on_keeps_its_cause(bench, python):
    script = f"try:\n    exec({CATCHES.format(1)!r})\nexcept SystemExit as e:\n    raise SystemExit(e.code)"
    assert "FileNotFoundError in train" in bench.record([python, "-c", script], status=1).alarm()["summary"]


MAKES_EXITS = """
import os, pickle, sys
class Done(SystemExit):
    def __init__(self, why):
        super().__init__(3)
for make in (SystemExit, lambda: SystemExit(1, 2), lambda: SystemExit(code=1), lambda: Done("x"), os._exit,
             lambda: os._exit("0"), lambda: pickle.loads(pickle.dumps(SystemExit(1 << 70)))):
    try:
        print(repr(make()), make().code)
    except TypeError as error:
        print(error)
print(SystemExit.__init__, flush=True)
os._exit(status=0)
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_exits_behave_as_untraced(bench, python):
    command = [python, "-c", MAKES_EXITS]
    assert bench.record(command).process.stdout == bench.untraced(command).stdout != ""


def test_an_exit_that_is_caught_in_turn_is_forgotten(bench):
    script = f"import sys\ntry:\n    exec({CATCHES.format(1)!r})\nexcept SystemExit:\n    pass\nsys.exit(1)"
    check_only_the_exit_is_told(bench, [sys.executable, "-c", script], 1)


@pytest.mark.parametrize("handler", ["sys.exit(1)", "raise Preempted"])
def test_an_exit_on_request_is_no_failure(bench, handler):
    script = f"""
import signal, sys
class Preempted(Exception):
    pass
def stop(*_):
    {handler}
signal.signal(signal.SIGTERM, stop)
try:
    open("no-checkpoint")
except OSError:
    try:
        signal.raise_signal(signal.SIGTERM)
    except Preempted:
        sys.exit(1)
"""
    assert bench.record([sys.executable, "-c", script], status=1).findings() == []


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; exit $?', "sh"]])
@pytest.mark.parametrize(("argument", "status"), [("'no data'", 1), ("2", 2)])
def test_a_failing_exit_is_a_note_with_its_line(bench, shell, argument, status):
    script = f"import sys\ndef check_data(): sys.exit({argument})\ncheck_data()"
    (note,) = bench.record([*shell, sys.executable, "-c", script], status=status).findings()
    assert (note["kind"], note["severity"]) == ("exited", "note")
    assert f"exited with status {status} in check_data (<string>:2)" in note["summary"]


@pytest.mark.parametrize("then", ["true", 'exec "$0" -c pass'])
def test_an_exit_that_the_script_went_on_from_gets_no_note(bench, then):
    command = ["sh", "-c", f'"$0" -c "import sys; sys.exit(2)"; {then}', sys.executable]
    assert bench.record(command).findings() == []
