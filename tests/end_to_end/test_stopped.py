"""A hang stays the verdict through the ways in which schedulers and scripts stop a job."""

import os
import signal
import sys
import time

import pytest
import watched
from harness import PATIENCE, ROOT, functions
from watched import await_true, check, text_of

SCRIPTS = ROOT / "tests/scenarios/python"


def job(name, script='exec "$@"'):
    return ["bash", "-c", script, "bash", sys.executable, "-B", SCRIPTS / "stopped.py", name]


def start_script(bench, script, *arguments):
    return watched.start(bench, [sys.executable, "-B", SCRIPTS / script, *arguments])


def interrupt(bench, trace, process):
    process.send_signal(signal.SIGINT)
    process.wait(PATIENCE)
    return watched.end(bench, trace, process)


def await_proof(trace):
    watched.await_verdict(trace, "error")
    await_true(lambda: '"is_proved":true' in text_of(trace, "monitor-*.json"))


def start_stuck(bench, command, env=None):
    trace, process = watched.start(bench, command, env)
    await_proof(trace)
    return trace, process, int((bench.folder / "pid").read_text())


def check_verdict(bench, trace, process):
    check(watched.end(bench, trace, process), "signaller-gone", ["produce"], "bad record")
    assert "went on" not in trace.text("report")


def test_a_handler_saves_a_checkpoint_and_exits(bench):
    trace, process, pid = start_stuck(bench, job("saves_and_exits"))
    os.kill(pid, signal.SIGTERM)
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    check_verdict(bench, trace, process)


@pytest.mark.parametrize(
    ("name", "number"),
    [("saves_and_succeeds", signal.SIGTERM), ("catches_ctrl_c", signal.SIGINT)],
)
def test_it_exits_with_0_when_it_is_told_to_stop(bench, name, number):
    trace, process, pid = start_stuck(bench, job(name))
    os.kill(pid, number)
    assert process.wait(PATIENCE) == 0
    check_verdict(bench, trace, process)


def test_a_watchdog_exits_with_0(bench):
    trace, process, pid = start_stuck(bench, job("has_a_watchdog"))
    os.kill(pid, signal.SIGTERM)
    assert process.wait(PATIENCE) == 0
    check(watched.end(bench, trace, process), "pipe-deadlock", ["has_a_watchdog"], "pipe")


@pytest.mark.parametrize(
    ("name", "number"), [("serves_until_ctrl_c", signal.SIGINT), ("recovers_and_is_warned", signal.SIGALRM)]
)
def test_a_service_or_a_job_that_had_gone_on_exits_with_0(bench, name, number):
    trace, process, pid = start_stuck(bench, job(name))
    os.kill(pid, number)
    assert process.wait(PATIENCE) == 0
    assert watched.end(bench, trace, process).alarms() == []


def test_a_script_stops_its_server_once_the_client_has_gone_on(bench):
    script = '"${@:1:3}" awaits_a_stop & "$@"; kill $!; wait; true'
    trace, process, pid = start_stuck(bench, job("recovers_and_is_warned", script))
    os.kill(pid, signal.SIGALRM)
    assert process.wait(PATIENCE) == 0
    assert watched.end(bench, trace, process).alarms() == []


@pytest.mark.parametrize(
    ("script", "arguments"),
    [
        ("stalls.py", ["producer_returns"]),
        ("stalls.py", ["holder_returns"]),
        ("stalls.py", ["holder_exits_beside_heartbeat"]),
        ("stalls.py", ["task_never_done_beside_monitor"]),
        ("futures.py", ["producer_raises"]),
        ("places.py", ["after_failed_attempts", "threads"]),
    ],
)
def test_the_shutdown_after_ctrl_c_changes_no_verdict(bench, script, arguments):
    trace, process = start_script(bench, script, *arguments)
    await_proof(trace)
    before = trace.alarm()
    after = interrupt(bench, trace, process).alarm()
    assert (after["kind"], functions(*after["culprits"])) == (before["kind"], functions(*before["culprits"]))


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("look_stalled.py", "holder_works_under_its_lock"),
        ("look_stalled.py", "hands_over_a_lock_that_it_has_used"),
        ("first_signals.py", "follows_a_file"),
    ],
)
def test_nor_does_it_make_a_hang_of_a_healthy_wait(bench, script, name):
    trace, process = start_script(bench, script, name)
    watched.await_snapshots(trace, 3)
    assert interrupt(bench, trace, process).alarms() == []


def test_ctrl_c_finds_a_consumer_timing_out_at_a_dead_producer_s_queue(bench):
    trace, process = start_script(bench, "restless.py", "reports_that_it_waits")
    bench.await_trace(trace, process, lambda trace: trace.alarms())
    check(interrupt(bench, trace, process), "signaller-gone", ["read_shards"], "died of")


def test_only_the_parent_is_killed_and_its_workers_stay(bench):
    trace, process = start_script(bench, "stalls.py", "spin_beside_idle_workers")
    await_true(lambda: '"has_alarm":true' in text_of(trace, "monitor-*.json"))
    process.kill()
    process.wait(PATIENCE)
    await_true(lambda: "has stalled" in text_of(trace, "monitor-*.log").partition("are left")[2])
    check(trace, "spin", ["spin_on_event"], "spinning")
    check(watched.end(bench, trace, process), "spin", ["spin_on_event"], "spinning")


def test_the_signal_is_repeated_while_it_saves(bench):
    trace, process, pid = start_stuck(bench, job("saves_and_succeeds"))
    os.kill(pid, signal.SIGTERM)
    time.sleep(2)
    os.kill(pid, signal.SIGTERM)
    assert process.wait(PATIENCE) == 0
    check_verdict(bench, trace, process)


def test_a_step_that_was_killed_hides_no_later_hang(bench):
    trace, process, pid = start_stuck(bench, job("has_a_watchdog", '"$@"; sleep 3; "${@:1:3}" starves'))
    os.kill(pid, signal.SIGKILL)
    await_true(lambda: "bad record" in text_of(trace, "verdict-*.txt"))
    check(watched.end(bench, trace, process), "signaller-gone", ["produce"], "bad record")


def test_a_crash_after_it_had_gone_on_is_the_verdict(bench):
    trace, process, pid = start_stuck(bench, job("recovers_and_crashes"))
    os.kill(pid, signal.SIGUSR1)
    assert process.wait(PATIENCE) == -signal.SIGSEGV
    check(watched.end(bench, trace, process), "crash", ["recovers_and_crashes"], "SIGSEGV")


def test_the_program_sees_its_own_handlers(bench):
    assert bench.record(job("shows_its_handlers")).process.stdout.split() == ["15", "15"]


def test_a_signal_wakes_it_too_soon_before_the_kill_for_another_snapshot(bench):
    trace, process, pid = start_stuck(bench, job("dumps_its_stacks"), {"GPUTRACE_STALL": 5})
    os.kill(pid, signal.SIGUSR1)
    time.sleep(3.5)
    check_verdict(bench, trace, process)


def test_it_is_suspended_and_then_killed(bench):
    trace, process, pid = start_stuck(bench, job("starves"))
    os.kill(pid, signal.SIGSTOP)
    time.sleep(3)
    check_verdict(bench, trace, process)


def test_so_is_one_that_waits_for_the_gpu(bench):
    env = {"SIMULATED_CUDA_STALL": "cuCtxSynchronize:1:forever", "GPUTRACE_STALL": 5}
    trace, process = watched.start(bench, bench.scenario("stalls", "synchronize_beside_idle_workers"), env)
    watched.await_verdict(trace)
    process.send_signal(signal.SIGSTOP)
    time.sleep(3.5)
    check(watched.end(bench, trace, process), "device-wait", ["read_loss"], "cuCtxSynchronize")


@pytest.mark.parametrize("script", ['"$@" | cat', 'timeout --foreground 300 "$@"; sleep 2; true'])
def test_its_script_succeeds_all_the_same(bench, script):
    trace, process, pid = start_stuck(bench, job("starves", script))
    os.kill(pid, signal.SIGTERM)
    assert process.wait(PATIENCE) == 0
    check_verdict(bench, trace, process)


@pytest.mark.parametrize("wrapper", [["timeout", "--foreground", "300"], ["sh", "-c", '"$@" & wait', "sh"]])
def test_a_wrapper_that_waits_for_sigchld_waits_for_its_program(bench, wrapper):
    trace, process, _ = start_stuck(bench, [*wrapper, *job("starves")])
    check_verdict(bench, trace, process)


def test_so_does_a_runner_with_an_event_loop(bench):
    runner = job("runs_a_command", 'exec -a uv "$@"')
    trace, process, _ = start_stuck(bench, [*runner, *job("starves")], {"PYTHONHOME": sys.base_prefix})
    check_verdict(bench, trace, process)


def test_a_script_s_logging_loop_does_not_hide_the_hang(bench):
    trace, process, _ = start_stuck(bench, job("starves", 'while sleep 1; do date >>log; done & "$@"; true'))
    check_verdict(bench, trace, process)


@pytest.mark.parametrize(
    "script",
    ['"$@" & while kill -0 $!; do date >>log; sleep 1; done', '"$@" & tail --pid $! -f /dev/null', '"$@" &'],
)
def test_nor_does_a_script_that_polls_for_its_program_or_leaves_it(bench, script):
    trace, process, _ = start_stuck(bench, job("starves", script))
    time.sleep(3)
    check_verdict(bench, trace, process)


def test_a_note_is_about_the_program_rather_than_its_script_s_sleep(bench):
    trace, process = watched.start(bench, job("awaits_a_stop", '(sleep 0.1; exec "$@") & sleep 300; true'))
    watched.await_snapshots(trace, 2)
    assert "awaits_a_stop" in trace.findings()[0]["summary"]
    assert watched.end(bench, trace, process).alarms() == []


def test_a_server_that_a_script_forgets_is_not_its_job(bench):
    trace, process = watched.start(
        bench, job("awaits_a_stop", '"$@" & "$1" -c "import time; time.sleep(2)"; true')
    )
    assert process.wait(PATIENCE) == 0
    time.sleep(1.5)
    assert "exited with status 0" in watched.end(bench, trace, process).text("report")


def test_nor_does_what_it_starts_last_hide_an_earlier_failure(bench):
    trace, process = watched.start(bench, job("awaits_a_stop", '"$1" -c 1/0; "$@" &'))
    assert process.wait(PATIENCE) == 0
    time.sleep(1.5)
    assert "exited with status 0" in watched.end(bench, trace, process).text("report")


def test_a_script_that_is_yet_to_feed_its_program_is_waited_for(bench):
    watched.check_silence(bench, job("relays_its_input", '(sleep 300; echo go) | cat | "$@"'))


def test_a_hang_that_the_job_got_over_is_not_why_it_failed(bench):
    trace, process = watched.start(bench, job("recovers_and_fails_otherwise"))
    watched.await_verdict(trace, "error")
    process.send_signal(signal.SIGUSR1)
    assert process.wait(PATIENCE) == 1
    kinds = [finding["kind"] for finding in watched.end(bench, trace, process).findings()]
    assert "stall-ended" in kinds and "signaller-gone" not in kinds


def test_a_worker_is_not_blamed_for_having_lost_its_parent(bench):
    trace = bench.record(job("dies_before_its_worker", '"$@"; exit $?'), status=128 + signal.SIGKILL)
    assert trace.alarms() == [] and "was killed by SIGKILL" in trace.text("report")
