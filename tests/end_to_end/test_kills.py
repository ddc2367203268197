"""A signal that is no crash ends a process, and the job exits with a failure and no exception."""

import signal
import sys

import pytest
import watched
from harness import PATIENCE, functions


def record(bench, scenario, way, status, script='"$@"; exit $?'):
    command = bench.scenario("kills", scenario, way)
    return bench.record(["bash", "-c", "ulimit -c 0; " + script, "bash", *command], status=status)


def test_a_killed_worker_is_why_its_parent_failed(bench):
    finding = record(bench, "loses_a_worker", "kill", 1).alarm()
    assert (finding["kind"], finding["severity"]) == ("worker-died", "error")
    assert "(kills) was killed by SIGKILL, and the job then exited with status 1" in finding["summary"]
    assert "decode" in functions(*finding["culprits"]) and "memory limit" in finding["advice"]


def test_a_worker_s_sigpipe_may_be_its_parent_s_doing(bench):
    (note,) = record(bench, "loses_a_worker", "pipe", 1).findings()
    assert note["severity"] == "note" and "SIGPIPE" in note["summary"] and "other end" in note["advice"]


@pytest.mark.parametrize(
    ("way", "number", "place"), [("kill", signal.SIGKILL, "decode"), ("pipe", signal.SIGPIPE, "send_batch")]
)
def test_the_kill_of_a_script_s_program_is_a_note(bench, way, number, place):
    (note,) = record(bench, "dies", way, 128 + number).findings()
    assert (note["kind"], note["severity"]) == ("killed", "note")
    assert f"(kills) was killed by {number.name}" in note["summary"] and place in functions(*note["victims"])


@pytest.mark.parametrize(
    ("way", "number", "culprit", "limit"),
    [
        ("size", signal.SIGXFSZ, "write_checkpoint", "RLIMIT_FSIZE"),
        ("time", signal.SIGXCPU, "compute", "RLIMIT_CPU"),
    ],
)
def test_a_limit_that_kills_is_named(bench, way, number, culprit, limit):
    finding = record(bench, "dies", way, 128 + number).alarm()
    assert (finding["kind"], finding["severity"]) == ("limit-exhausted", "error")
    assert limit in finding["summary"] and culprit in functions(*finding["culprits"])


@pytest.mark.parametrize("script", ['exec "$@"', '"$@"; exit $?'])
@pytest.mark.parametrize("is_its_own_doing", [False, True])
def test_a_hard_limit_on_processor_time_is_told_from_another_sigkill(bench, script, is_its_own_doing):
    seconds = 1 if is_its_own_doing else 100
    job = f"import os, time\nwhile time.process_time() < {seconds}: pass\nos.kill(os.getpid(), 9)"
    limit = f"ulimit -t {100 if is_its_own_doing else 2}; "
    trace, process = watched.start(bench, ["bash", "-c", limit + script, "bash", sys.executable, "-c", job])
    process.wait(PATIENCE)
    watched.end(bench, trace, process)
    alarms = [(alarm["kind"], "RLIMIT_CPU" in alarm["summary"]) for alarm in trace.alarms()]
    assert alarms == ([] if is_its_own_doing else [("limit-exhausted", True)])


def test_it_is_named_for_the_first_process_too(bench):
    trace = bench.new_trace()[0]
    command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *bench.scenario("kills", "dies", "size")]
    bench.gputrace("run", "--", *command, env={"GPUTRACE_DIR": trace.path})
    assert "RLIMIT_FSIZE" in trace.alarm()["summary"]


@pytest.mark.parametrize(
    ("scenario", "status"),
    [
        ("does_without_a_worker", 0),
        ("replaces_a_worker_and_fails", 1),
        ("works_on_and_fails", 1),
        ("fails_and_kills_its_worker", 1),
        ("fails_and_kills_a_group", 1),
        ("fails_and_has_its_worker_killed", 1),
    ],
)
def test_a_kill_that_is_not_why_the_job_ended(bench, scenario, status):
    assert record(bench, scenario, "kill", status).findings() == []


def test_a_pipeline_s_sigpipe_is_not_why_its_script_fails(bench):
    assert record(bench, "dies", "pipe", 3, '"$@" | cat; exit 3').findings() == []
