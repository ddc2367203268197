"""A shell script waits for what its programs have left undone."""

import sys

import pytest
from watched import STALL, check, check_silence, record_stall

DIES = "def load_model(): raise LookupError('no such model')\nimport time; time.sleep(0.3); load_model()"
SERVES = "import socketserver; socketserver.TCPServer(('127.0.0.1', 0), None).serve_forever()"
WORKS = "import time\nfor step in range(3000): time.sleep(0.1)"
POLLS = "until grep -q ready log; do sleep 0.1; done"


def leaves(program):
    start = f"subprocess.Popen([sys.executable, '-c', {program!r}])"
    return f"import subprocess, sys\ndef start_board(): {start}\nstart_board()"


def script(text, *programs):
    """In `text`, `run "$1"` runs the first of the Python programs."""
    return [
        "timeout",
        "--foreground",
        "300",
        "bash",
        "-c",
        f'run() {{ exec "$0" -c "$1"; }}; {text}',
        sys.executable,
        *programs,
    ]


@pytest.mark.parametrize("polls", [POLLS, "until [ -s log ]; do sleep 1; done"])
def test_it_polls_for_a_server_that_has_died(bench, polls):
    trace = bench.record_until(script(f'run "$1" >log & {polls}', DIES), lambda trace: trace.alarms(), STALL)
    assert check(trace, "worker-died", ["load_model"], "has only polled")["severity"] == "warning"


def test_it_gives_up_on_a_server_that_has_died(bench):
    text = 'run "$1" & while kill -0 $!; do sleep 0.1; done; for _ in {1..6}; do sleep 0.2; done; exit 1'
    trace = bench.record(script(text, DIES), STALL, status=1)
    assert check(trace, "worker-died", ["load_model"], "has only polled")["severity"] == "error"


@pytest.mark.parametrize(
    "text",
    [
        f'run "$1" & run "$2" >log & {POLLS}',
        f'run "$1" | cat; touch log; {POLLS}',
        f'run "$1" & sleep 1; touch log; {POLLS}',
    ],
    ids=["another_is_at_work", "it_has_seen_the_failure", "it_has_gone_on"],
)
def test_it_polls_for_something_else(bench, text):
    def has_polled_for_long(trace):
        processes = trace.json("report")["run"]["processes"]
        return "no such model" in trace.text("report") and len(processes) > 80

    assert bench.record_until(script(text, DIES, WORKS), has_polled_for_long, STALL).alarms() == []


def test_a_fifo_s_writer_has_died(bench):
    (bench.folder / "train.py").write_text("open('shards').read()")
    trace = record_stall(bench, script('mkfifo shards; run "$1" & "$0" train.py; true', DIES))
    check(trace, "worker-died", ["load_model"], "no such model")


def test_a_server_that_the_job_has_left_keeps_its_pipeline_open(bench):
    trace = record_stall(bench, script('run "$1" | tee log; true', leaves(SERVES)))
    check(trace, "pipe-kept-open", ["start_board"], "tee")


@pytest.mark.parametrize(
    "job", ["import time; time.sleep(300)", "import socket; socket.create_server(('127.0.0.1', 0)).accept()"]
)
def test_a_launcher_may_leave_the_job_in_its_pipeline(bench, job):
    check_silence(bench, script('run "$1" | tee log; true', leaves(job)))


def test_a_service_may_wait_at_its_fifo_after_a_failed_probe(bench):
    check_silence(
        bench, script('mkfifo orders; run "$1" | cat; (run "$2"); true', DIES, "open('orders').read()")
    )


def test_a_server_may_watch_its_input_for_its_parent_s_end(bench):
    serve = "socketserver.TCPServer(('127.0.0.1', 0), None).serve_forever"
    server = f"import socketserver, sys, threading; threading.Thread(None, {serve}).start(); sys.stdin.read()"
    start = "Popen([sys.executable, '-c', sys.argv[1]], stdin=PIPE, stdout=PIPE)"
    parent = f"import sys; from subprocess import PIPE, Popen; server = {start}; server.stdout.read()"
    check_silence(bench, [sys.executable, "-c", parent, server])


def test_a_child_that_starts_after_its_launcher_s_end_has_its_parent(bench):
    late = "['sh', '-c', 'sleep 0.5; LD_PRELOAD=$0 exec echo', os.environ.pop('LD_PRELOAD')]"
    trace = bench.record([sys.executable, "-c", f"import os, subprocess; subprocess.Popen({late})"])
    launcher, child = trace.json("report")["run"]["processes"]
    assert child["parent_pid"] == launcher["pid"]
