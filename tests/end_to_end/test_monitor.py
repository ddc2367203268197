"""The monitor as a process: hidden from the job, harmless, and there when it is needed."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import watched
from harness import PATIENCE, functions
from watched import await_true, healthy_job, monitors_of, python_job, text_of


def test_it_is_no_child_holds_no_descriptor_and_leaves_with_the_job(bench):
    trace, process = watched.start(bench, bench.scenario("stalls", "sees_no_child"))
    assert process.stdout.read() == "ready\n"
    [monitor] = await_true(lambda: monitors_of(trace))
    assert os.getsid(monitor) != os.getsid(process.pid)
    watched.end(bench, trace, process)
    assert all(file.stat().st_mode & 0o077 == 0 for file in trace.path.rglob("*"))


def test_a_run_has_one_however_many_processes_start_at_once(bench):
    program = bench.scenario("stalls", "sees_no_child")
    trace, process = watched.start(bench, ["sh", "-c", '"$@" & "$@" & "$@" & wait', "sh", *program])
    for _ in range(3):
        assert process.stdout.readline() == "ready\n"
    await_true(lambda: text_of(trace, "monitor-*.log"))
    assert len(monitors_of(trace)) == 1


@pytest.mark.parametrize(
    ("command", "env"), [(["true"], {}), (["sh", "-c", "true | true"], {"GPUTRACE_SKIP": "monitor"})]
)
def test_none_starts_for_a_simple_program_or_when_skipped(bench, command, env):
    assert not list(bench.record(command, env).path.glob("*/monitor-*"))


def test_none_starts_where_it_cannot_hide(bench):
    trace, process = watched.start(bench, bench.scenario("stalls", "adopts_orphans"))
    bench.await_line(process)
    assert not list(trace.path.glob("*/monitor-claim-*"))
    [note] = watched.end(bench, trace, process).findings()
    assert "adopts orphans" in note["advice"]
    assert "gputrace run" in note["advice"]


def test_a_new_pid_namespace_is_left_to_the_program(bench):
    command = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "true"]
    if not shutil.which("unshare") or bench.untraced(command).returncode != 0:
        pytest.skip("needs user and PID namespaces")
    assert bench.record(command).process.stderr == ""


def test_its_death_loses_only_what_it_adds(bench):
    trace, process = watched.start(bench, bench.scenario("hangs", "rwlock_cycle"), {"GPUTRACE_STALL": 100})
    os.kill(await_true(lambda: monitors_of(trace))[0], signal.SIGKILL)
    bench.await_trace(trace, process, lambda trace: trace.alarms())
    assert watched.end(bench, trace, process).alarm()["kind"] == "deadlock"


def test_the_report_says_that_it_died(bench):
    trace, process = watched.start(bench, healthy_job("counts"))
    await_true(lambda: '"image"' in text_of(trace, "monitor-*.json"))
    os.kill(monitors_of(trace)[0], signal.SIGKILL)
    await_true(lambda: "the monitor was killed" in trace.text("report"))
    [note] = trace.findings()
    assert "ended early" in note["advice"]
    watched.end(bench, trace, process)


def test_a_snapshot_interrupts_no_wait(bench):
    trace, process = watched.start(bench, bench.scenario("stalls", "is_not_disturbed"), stdin=subprocess.PIPE)
    watched.await_snapshots(trace, 2)
    assert "spin_on_flag" in text_of(trace, "snapshot-*.json")
    process.communicate("x", timeout=PATIENCE)
    assert process.returncode == 0


def test_report_on_a_live_job_takes_a_snapshot(bench):
    trace, process = watched.start(bench, healthy_job("counts"), {"GPUTRACE_STALL": 100})
    bench.await_trace(trace, process, lambda trace: "counts" in functions(*trace.findings()[0]["victims"]))
    assert [finding["kind"] for finding in trace.findings()] == ["still-running"]


def test_a_stall_has_not_ended_while_what_it_waits_for_is_stuck(bench):
    def count_stalls():
        return text_of(trace, "monitor-*.log").partition("the stall has ended")[2].count("has stalled")

    trace, process = watched.start(bench, python_job("stirs_beside_a_stuck_thread"))
    watched.await_verdict(trace)
    process.send_signal(signal.SIGUSR1)
    await_true(lambda: count_stalls() >= 2, lambda: text_of(trace, "monitor-*.log"))
    assert [finding["kind"] for finding in watched.end(bench, trace, process).findings()] == ["poll"]


def test_a_stall_that_ends_is_a_note(bench):
    trace, process = watched.start(bench, python_job("wait_for_baton"))
    watched.await_verdict(trace)
    (bench.folder / "never.done").touch()
    assert process.wait(PATIENCE) == 0
    [note] = watched.end(bench, trace, process).findings()
    assert (note["kind"], note["severity"]) == ("stall-ended", "note")
    assert "wait_for_baton" in note["summary"]


def test_a_stall_that_two_snapshots_saw_is_one_stall(bench):
    """A job that ends just after a snapshot leaves the monitor no time to drop the one before."""
    trace, process = watched.start(bench, python_job("wait_for_baton"))
    watched.await_verdict(trace)
    (bench.folder / "never.done").touch()
    assert process.wait(PATIENCE) == 0
    [before] = watched.end(bench, trace, process).findings()

    [journal_file] = trace.path.glob("*/monitor-*.json")
    journal = json.loads(journal_file.read_text())

    def file_of(look):
        return journal_file.with_name(
            f"{journal_file.stem.replace('monitor', 'snapshot', 1)}-{look['number']}.json"
        )

    look = next(look for look in journal["looks"] if json.loads(file_of(look).read_text())["quiet_since"])
    snapshot = json.loads(file_of(look).read_text())
    earlier = look | {"number": 0}
    # It is a stall in its own right, however young the real one was.
    changes = {"time": snapshot["time"] - 1, "quiet_since": snapshot["time"] - 10**9}
    file_of(earlier).write_text(json.dumps(snapshot | changes))
    journal["looks"].insert(journal["looks"].index(look), earlier)
    journal_file.write_text(json.dumps(journal))
    assert trace.findings() == [before]


def test_a_short_pause_during_which_the_user_asks_is_no_stall(bench):
    script = "import sys, threading; (t := threading.Thread(target=sys.stdin.read)).start(); t.join()"
    trace, env = bench.new_trace({"GPUTRACE_STALL": 1000})
    process = bench.start([sys.executable, "-c", script], env, stdin=subprocess.PIPE)
    bench.await_trace(trace, process, lambda trace: trace.findings())
    time.sleep(2.5)
    trace.findings()
    process.communicate("", PATIENCE)
    assert watched.end(bench, trace, process).findings() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGABRT])
def test_the_verdict_is_about_the_hang_and_not_its_end(bench, number):
    trace, process = watched.start(
        bench, ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *python_job("join_before_get")]
    )
    watched.await_verdict(trace)
    os.killpg(process.pid, number)
    process.wait(PATIENCE)
    finding = watched.end(bench, trace, process).alarm()
    assert finding["kind"] == "pipe-deadlock"
    assert "join_before_get" in functions(*finding["culprits"])


def test_run_is_the_monitor_and_prints_the_verdict_at_once(bench):
    trace, _ = bench.new_trace()
    command = [
        bench.build / "bin/gputrace",
        "run",
        "-o",
        trace.path,
        "--",
        *bench.scenario("stalls", "full_pipe"),
    ]
    with (bench.folder / "stderr").open("w") as stderr:
        process = bench.start(command, watched.STALL, stderr=stderr)
    await_true(lambda: "wait_without_reading" in (bench.folder / "stderr").read_text())
    assert process.poll() is None
    assert monitors_of(trace) == []


def test_many_snapshots_leave_few_files(bench):
    trace, _ = watched.start(bench, healthy_job("keeps_alive"))
    watched.await_snapshots(trace, 1)
    for _ in range(4):
        assert trace.alarms() == []
    assert len(list(trace.path.glob("*/snapshot-*.json"))) <= 2


def test_a_verdict_outlasts_a_slow_death(bench):
    """Freeing much memory takes seconds. Here a thread lingers until its tracer has waited for it."""
    ptrace_seize, any_thread = 0x4206, 0x40000000
    trace, process = watched.start(bench, python_job("holder_is_back_in_its_pool"))
    watched.await_verdict(trace)
    thread = max({int(tid) for tid in os.listdir(f"/proc/{process.pid}/task")} - {process.pid})
    await_true(lambda: ctypes.CDLL(None).ptrace(ptrace_seize, thread, None, None) == 0)
    process.kill()
    try:
        time.sleep(4)
        assert trace.alarm()["kind"] == "lock-leaked"
    finally:
        os.waitpid(thread, any_thread)
    assert watched.end(bench, trace, process).alarm()["kind"] == "lock-leaked"


def test_a_stopped_process_whose_main_thread_has_left_is_not_dying(bench):
    program = (
        "import ctypes, threading, time\n"
        "threading.Thread(target=time.sleep, args=(300,)).start()\n"
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    trace, process = watched.start(bench, [sys.executable, "-c", program])
    await_true(lambda: Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z")
    watched.await_snapshots(trace, 1)
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    assert "is still running" in trace.text("report")
    assert "a process ended" not in text_of(trace, "monitor-*.log")


def test_a_process_that_cannot_be_read_is_said_to_be(bench):
    # Only root can read a process that is not dumpable, and not without this capability.
    without_privilege = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    if without_privilege and not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    program = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); time.sleep(300)"
    trace, process = watched.start(bench, [*without_privilege, python_job("")[0], "-c", program])
    await_true(lambda: "does not let" in text_of(trace, "snapshot-*.json"))
    assert "does not let the monitor read process" in watched.end(bench, trace, process).text("report")
    assert trace.alarms() == []


def test_damaged_files_of_its_are_reported_and_the_rest_is_read(bench):
    trace = watched.record_stall(bench, bench.scenario("stalls", "full_pipe"))
    [snapshot, *_] = trace.path.glob("*/snapshot-*.json")
    wrong = map(json.dumps, [{"processes": 7}, {"time": 4e39}, {"time": -1.5}])
    for damage in (snapshot.read_text()[:100], *wrong, '{"x":' + "[" * 200_000 + "]" * 200_000 + "}"):
        snapshot.write_text(damage)
        assert "cannot read a file of the monitor's" in trace.text("report")
