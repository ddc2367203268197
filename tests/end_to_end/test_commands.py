"""The command line: choosing a trace, `run`, filters, bad input and installing."""

import json
import os
import random
import shutil
import signal
import struct
import subprocess
import sys

import pytest
from harness import PATIENCE, ROOT


def command_of(result):
    return json.loads(result.stdout)["run"]["processes"][0]["command"]


def test_the_default_is_the_newest_trace_here(bench):
    for scenario in ("mutexes", "semaphores"):
        bench.untraced(bench.scenario("calls", scenario), {"LD_PRELOAD": bench.shim})
    assert len(list(bench.folder.glob("gputrace-calls-*"))) == 2
    assert command_of(bench.gputrace("report", "--json")).endswith("semaphores")


def test_a_later_run_never_overwrites_an_earlier_one(bench):
    first = bench.record(bench.scenario("calls", "mutexes"))
    first_id = first.json("report")["run"]["id"]
    bench.record(bench.scenario("calls", "semaphores"), {"GPUTRACE_DIR": first.path})
    newest = bench.gputrace("report", first.path, "--json")
    assert command_of(newest).endswith("semaphores") and "newest of 2 runs" in newest.stderr
    assert command_of(bench.gputrace("report", first.path, "--json", "--run", first_id)).endswith("mutexes")
    assert first_id in refusal(bench, "report", first.path, "--run", "other")


def test_event_filters(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"))
    events = trace.events()
    tried = next(event for event in events if event["call"] == "pthread_mutex_trylock")
    assert trace.events("--last", 3) == events[-3:]
    assert trace.events("--tid", tried["tid"]) == [e for e in events if e["tid"] == tried["tid"]]
    assert trace.events("--object", tried["object"]) == [e for e in events if e["object"] == tried["object"]]
    assert trace.events("--call", "*_trylock,nothing") == [tried]
    assert trace.events("--pid", 1) == []
    assert "number of seconds" in refusal(bench, "events", trace.path, "--since", "nan")
    middle = (tried["time_ns"] + 0.5) / 1e9
    assert trace.events("--until", f"{middle:.10f}") + trace.events("--since", f"{middle:.10f}") == events


def test_run_passes_on_arguments_output_and_status(bench):
    script = 'echo "$@" "$LD_PRELOAD"; exit 3'
    env = {"LD_PRELOAD": "libm.so.6"}
    result = bench.gputrace("run", "-o", "trace", "sh", "-c", script, "sh", "--json", "[a,b]", "--", env=env)
    assert (result.returncode, result.stdout) == (3, f"--json [a,b] -- {bench.shim}:libm.so.6\n")
    assert "exited with status 3" in bench.gputrace("report", "trace").stdout


def test_run_passes_on_a_signal_and_gives_the_verdict(bench):
    trace, _ = bench.new_trace()
    command = [bench.build / "bin/gputrace", "run", "--", *bench.scenario("hangs", "relock")]
    wrapper = bench.start(command, {"GPUTRACE_DIR": trace.path})
    bench.await_trace(trace, wrapper, lambda live: live.alarms())
    wrapper.terminate()
    _, stderr = wrapper.communicate()
    assert wrapper.returncode == -signal.SIGTERM
    assert "error: Self-deadlock" in stderr and "was killed by SIGTERM" in stderr


@pytest.mark.parametrize("name", ["ALRM", "XCPU", "ABRT", "PIPE", "WINCH", "RTMIN"])
def test_run_passes_on_any_signal(bench, name):
    # Not `wait`: a signal that comes just before bash blocks there leaves its trap pending.
    script = f"trap 'exit 5' {name}; echo ready; for _ in {{1..2000}}; do sleep 0.05; done"
    wrapper = bench.start([bench.build / "bin/gputrace", "run", "--", "bash", "-c", script])
    bench.await_line(wrapper)
    wrapper.send_signal(getattr(signal, f"SIG{name}"))
    assert wrapper.wait(PATIENCE) == 5


@pytest.mark.parametrize("name", ["PIPE", "XFSZ", "USR1"])
def test_run_passes_on_a_signal_that_came_as_it_started(bench, name):
    number = getattr(signal, f"SIG{name}")
    job = ["env", f"--default-signal={name}", "sleep", "20"]
    # Blocked, it stays pending through the exec.
    launcher = (
        f"import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}]);"
        "print('ready', flush=True); sys.stdin.read(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-c", launcher, bench.build / "bin/gputrace", "run", "--", *job]
    wrapper = bench.start(command, stdin=subprocess.PIPE)
    bench.await_line(wrapper)
    wrapper.send_signal(number)
    wrapper.communicate("", PATIENCE)
    assert wrapper.returncode == -number


def test_run_keeps_the_status_when_nobody_reads_its_verdict(bench):
    command = [bench.build / "bin/gputrace", "run", "--", "sh", "-c", "read line; exit 7"]
    wrapper = bench.start(command, stdin=subprocess.PIPE)
    wrapper.stderr.close()
    wrapper.stdin.close()
    assert wrapper.wait(PATIENCE) == 7


@pytest.mark.parametrize("run", ["lr=0.1", "exp/1", "long" * 30])
def test_any_run_id_joins_processes(bench, run):
    trace, env = bench.new_trace()
    for name in (run, run, run + ":"):
        bench.untraced(["true"], env | {"GPUTRACE_RUN": name})
    assert sorted(len(list(folder.glob("*.gpt"))) for folder in trace.path.iterdir()) == [1, 2]


def test_a_file_that_is_cut_off_between_pages_is_a_blind_spot(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"))
    [file] = trace.path.glob("*/*.gpt")
    assert "cut off" not in trace.text("report")
    for size in range(file.stat().st_size - 4096, 0, -4096):
        os.truncate(file, size)
        assert "is cut off" in " ".join(trace.text("report").split()), size


def test_run_reports_a_crash(bench):
    result = bench.gputrace("run", "--", "sh", "-c", "ulimit -c 0; kill -SEGV $$")
    assert result.returncode == -signal.SIGSEGV and "crashed with SIGSEGV" in result.stderr


def test_run_with_no_such_program(bench):
    result = bench.gputrace("run", "--", "no-such-program")
    assert result.returncode == 127 and "cannot run no-such-program" in result.stderr


def test_run_with_a_folder_that_cannot_be_made(bench):
    result = bench.gputrace("run", "-o", "/proc/nowhere", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "cannot write a trace to /proc/nowhere" in result.stderr and len(result.stderr.splitlines()) == 1


def refusal(bench, *arguments):
    result = bench.gputrace(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize("command", ["report", "locks", "leaks", "events", "stats"])
def test_a_path_that_is_no_trace(bench, command):
    (bench.folder / "file").write_text("text")
    assert "no trace found" in refusal(bench, command)
    assert "No such file" in refusal(bench, command, "missing")
    assert "it is a file" in refusal(bench, command, "file")
    assert "is not a trace" in refusal(bench, command, ".")


def test_misuse(bench):
    assert "Usage" in refusal(bench)
    assert "explain" in refusal(bench, "explain")
    assert "--json" in refusal(bench, "locks", "--dot", "--json")
    assert "command" in refusal(bench, "run")


def patch(file, offset, data):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def test_a_newer_format(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"))
    (file,) = trace.path.rglob("*.gpt")
    patch(file, 8, struct.pack("<II", 9, 1))  # a later version that this reader is new enough for
    assert trace.calls()["pthread_cond_wait"]["count"] == 1
    patch(file, 8, struct.pack("<II", 9, 9))
    assert "format 9, which is newer" in refusal(bench, "report", trace.path)
    patch(file, 0, b"NOTTRACE")
    assert "does not begin as a gputrace file" in refusal(bench, "report", trace.path)


def test_one_damaged_file_does_not_hide_the_others(bench):
    trace = bench.record_hang(bench.scenario("hangs", "relock"))
    (file,) = trace.path.rglob("*.gpt")
    (file.parent / "1-1.gpt").write_bytes(b"garbage" * 1000)
    assert trace.alarm()["kind"] == "self-deadlock"
    assert "1-1.gpt" in trace.json("report")["blind_spots"][0]


def test_corrupt_and_cut_off_files_never_crash_the_reader(bench):
    trace = bench.record_hang(bench.scenario("hangs", "held_at_fork_of_grandparent"))
    originals = {file: file.read_bytes() for file in sorted(trace.path.rglob("*.gpt"))}
    chance = random.Random(2)
    for attempt in range(40):
        for file, original in originals.items():
            damaged = bytearray(original)
            used = [offset for offset in range(16, len(original)) if original[offset]]
            for offset in chance.sample(used, 6):
                damaged[offset + chance.randrange(-3, 1)] = chance.choice([0, 1, 0x7F, 0xFF])
            file.write_bytes(damaged[: chance.randrange(len(damaged))] if attempt % 5 == 0 else damaged)
        command = ["report", "locks", "leaks", "events"][attempt % 4]
        assert bench.gputrace(command, trace.path).returncode in (0, 1, 2)


def test_an_installed_copy_works_by_its_bare_name(bench):
    stage = bench.folder / "with space"
    make = ["make", "-s", "-C", ROOT, f"BUILD={bench.build}", "-o", "all", f"DESTDIR={stage}", "PREFIX=/usr"]
    assert bench.untraced([*make, "install"], {"MAKEFLAGS": None}).returncode == 0
    env = {"LD_PRELOAD": "libgputrace.so", "LD_LIBRARY_PATH": stage / "usr/lib"}
    assert "sem_wait" in bench.record(bench.scenario("calls", "semaphores"), env).calls()
    result = bench.untraced([stage / "usr/bin/gputrace", "run", *bench.scenario("lock_orders", "mutexes")])
    assert result.returncode == 0 and "Possible deadlock" in result.stderr
    assert bench.untraced([*make, "uninstall"], {"MAKEFLAGS": None}).returncode == 0
    assert [path for path in stage.rglob("*") if path.is_file()] == []
    shutil.rmtree(stage)


def test_a_file_whose_process_was_killed_as_it_started_is_no_damage(bench):
    trace = bench.record(bench.scenario("many", "one_lock", 1000))
    (file,) = trace.path.glob("*/*.gpt")
    file.with_name("1-1.gpt").write_bytes(bytes(6 * 4096))
    file.with_name("2-2.gpt").write_bytes(bytes(8) + file.read_bytes()[8:])
    assert trace.json("stats")["blind_spots"] == []
