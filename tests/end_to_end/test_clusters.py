"""Ranks that a launcher starts, on several hosts; live files on local storage; packed traces."""

import contextlib
import json
import os
import shutil
import signal
import struct
import time
from pathlib import Path

import pytest
from harness import BOOT_ID, HOST, PATIENCE, START_REALTIME, Trace, functions

ABSENT = "Ranks 0, 1 and 3 wait in all-reduce 6"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def by_torchrun(rank):
    return {"RANK": rank, "WORLD_SIZE": 4, "TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1"}


def by_slurm(rank):
    return {"SLURM_PROCID": rank, "SLURM_NTASKS": 4, "SLURM_JOB_ID": 77, "SLURM_STEP_ID": 0}


def launch(bench, scenario, variables, job="first", program="ranks"):
    """Starts each rank as a root of its own, as a launcher that is not traced does."""
    env = {"LD_PRELOAD": bench.shim, "GPUTRACE_STALL": 0.5, "TMPDIR": bench.folder, "JOB": job}
    env["GPUTRACE_DIR"] = bench.folder / "trace"
    return [bench.start(bench.scenario(program, scenario), env | variables(rank)) for rank in range(4)]


def alarms(bench, *traces):
    result = bench.gputrace("report", "--json", *traces)
    findings = json.loads(result.stdout)["findings"] if result.returncode != 2 else []
    return [finding for finding in findings if finding["severity"] != "note"]


def await_alarm(bench, says, *traces):
    until(lambda: any(says in finding["summary"] for finding in alarms(bench, *traces)))


def monitors_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(b"gputrace\0monitor\0" + bytes(folder)):
                found.append(int(process.name))
    return found


def end(bench, processes):
    """All stop first, so that none is seen to die before the others."""
    for process in processes:
        os.killpg(process.pid, signal.SIGSTOP)
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
    for process in processes:
        bench.kill(process)
    until(lambda: not monitors_in(bench.folder))


def test_the_tasks_of_a_slurm_step_are_one_run_in_one_default_folder(bench):
    for process in launch(bench, "healthy", lambda rank: by_slurm(rank) | {"GPUTRACE_DIR": None}):
        assert process.wait(PATIENCE) == 0
    (run,) = bench.folder.glob("gputrace-*/run-*")
    assert run.relative_to(bench.folder) == Path("gputrace-ranks-slurm-77.0/run-slurm-77.0")
    assert Trace(bench, run).calls()["ncclCommInitRank"]["count"] == 4


def test_ranks_that_began_runs_of_their_own_are_joined_but_not_with_an_earlier_job(bench):
    for process in launch(bench, "healthy", by_torchrun):
        assert process.wait(PATIENCE) == 0
    trace = Trace(bench, bench.folder / "trace")
    earlier = next(trace.path.glob("run-*")).name
    processes = launch(bench, "skips", by_torchrun, job="second")
    await_alarm(bench, ABSENT, trace.path)
    end(bench, processes)
    assert "wait_for_a_batch" in functions(*trace.alarm()["culprits"])
    assert "the newest of 2 runs" in bench.gputrace("report", trace.path).stderr
    assert trace.json("stats", "--run", earlier)["calls"]["ncclCommDestroy"]["count"] == 7


@pytest.fixture
def two_hosts(bench):
    """A hung job's folders: one with ranks 0 and 1, and one with ranks 2 and 3."""
    folders = [bench.folder / "trace-a", bench.folder / "trace-b"]
    processes = launch(bench, "skips", lambda rank: by_slurm(rank) | {"GPUTRACE_DIR": folders[rank // 2]})
    await_alarm(bench, ABSENT, *folders)
    await_alarm(bench, "missing", folders[0])
    end(bench, processes)
    return folders


def test_folders_of_hosts_are_read_together_and_one_that_is_missing_is_not_blamed(bench, two_hosts):
    (finding,) = alarms(bench, *two_hosts)
    assert "rank 2 never entered it" in finding["summary"]
    (finding,) = alarms(bench, two_hosts[0])
    assert (finding["kind"], finding["culprits"]) == ("rank-trace-missing", [])
    assert "traces of ranks 2 and 3 are missing" in finding["summary"]


def test_with_a_static_nccl_the_odd_rank_out_is_blamed(bench):
    processes = launch(bench, "skips", by_slurm, program="ranks_static")
    await_alarm(bench, "ank 2", bench.folder / "trace")
    end(bench, processes)
    trace = Trace(bench, bench.folder / "trace")
    finding = trace.alarm()
    assert (finding["kind"], finding["culprits"][0]["ranks"]) == ("rank-absent", [2])
    assert "wait_for_a_batch" in functions(*finding["culprits"])
    assert "linked statically" in trace.text("report")


def test_a_host_s_own_verdict_is_no_alarm_while_another_host_is_busy(bench):
    folders = [bench.folder / "trace-a", bench.folder / "trace-b"]
    processes = launch(
        bench, "checkpoints", lambda rank: by_slurm(rank) | {"GPUTRACE_DIR": folders[rank // 2]}
    )

    def verdicts():
        return "".join(file.read_text() for file in folders[0].glob("*/verdict-*.txt"))

    until(lambda: "missing, so what" in " ".join(verdicts().split()))
    assert "warning:" not in verdicts() and "error:" not in verdicts()
    end(bench, processes)


@pytest.mark.parametrize("hours", [-5, 5])
def test_a_skewed_clock_is_set_by_the_communicator(bench, hours):
    folders = [bench.folder / "trace-a", bench.folder / "trace-b"]
    processes = launch(
        bench, "healthy", lambda rank: by_torchrun(rank) | {"GPUTRACE_DIR": folders[rank // 2]}
    )
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4
    until(lambda: not monitors_in(bench.folder))
    for image in folders[1].rglob("*.gpt"):
        data = bytearray(image.read_bytes())
        data[BOOT_ID : BOOT_ID + 4] = b"beef"
        data[HOST : HOST + 6] = b"other\0"
        (began,) = struct.unpack_from("Q", data, START_REALTIME)
        struct.pack_into("Q", data, START_REALTIME, began + hours * 3600 * 10**9)
        image.write_bytes(data)
    lines = bench.gputrace("events", "--json", "--call", "ncclCommDestroy", *folders).stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert len({event["pid"] for event in events}) == 4
    assert max(event["time_ns"] for event in events) < 3600 * 10**9
    assert alarms(bench, *folders) == []


def on_local_storage(bench):
    return {"GPUTRACE_LOCAL": bench.folder / "local", "GPUTRACE_STALL": 0.5, "TMPDIR": bench.folder}


def test_a_finished_run_is_copied_and_leaves_nothing_local(bench):
    trace = bench.record(bench.scenario("ranks", "healthy", 4), on_local_storage(bench))
    until(lambda: not monitors_in(bench.folder))
    assert list((bench.folder / "local").glob("*/*")) == []
    assert (len(list(trace.path.rglob("*.gpt.zst"))), list(trace.path.rglob("*.gpt"))) == (5, [])
    assert trace.calls()["ncclAllReduce"]["count"] == 4 * 606 + 3
    assert len(trace.events("--call", "ncclCommDestroy")) == 7
    assert "last copy" not in trace.text("report")


def test_a_program_that_needs_no_monitor_is_copied_too(bench):
    trace = bench.record(["true"], on_local_storage(bench))
    until(lambda: not monitors_in(bench.folder) and list(trace.path.rglob("*.gpt.zst")))
    assert "exited with status 0" in trace.text("report")


def test_without_a_monitor_files_go_straight_to_the_trace_folder(bench):
    trace = bench.record(["true"], on_local_storage(bench) | {"GPUTRACE_SKIP": "monitor"})
    assert len(list(trace.path.rglob("*.gpt"))) == 1


def test_gputrace_run_gives_its_verdict_from_local_storage(bench):
    command = ["run", "-o", "trace", "--", *bench.scenario("ranks", "healthy", 4)]
    result = bench.gputrace(*command, env=on_local_storage(bench))
    assert (result.returncode, "no errors or warnings" in result.stderr) == (0, True), result.stderr
    until(lambda: not list((bench.folder / "local").glob("*/*")))
    assert Trace(bench, bench.folder / "trace").calls()["ncclCommInitRank"]["count"] == 4


def test_a_teardown_that_kills_the_monitor_and_wipes_the_host_leaves_the_verdict(bench):
    trace, env = bench.new_trace(on_local_storage(bench))
    process = bench.start(bench.scenario("ranks", "skips", 4), env)

    def is_seen_from_another_host():
        # Such a reader cannot make a fresh copy for itself.
        elsewhere = bench.folder / "trace-elsewhere"
        shutil.rmtree(elsewhere, ignore_errors=True)
        with contextlib.suppress(OSError):
            shutil.copytree(trace.path, elsewhere, ignore=shutil.ignore_patterns("*.tmp"))
        return any(ABSENT in finding["summary"] for finding in alarms(bench, elsewhere))

    until(is_seen_from_another_host)
    # It forks to take a snapshot.
    for monitor in monitors_in(bench.folder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(monitor, signal.SIGKILL)
    bench.kill(process)
    shutil.rmtree(bench.folder / "local")
    finding = trace.alarm()
    assert ABSENT in finding["summary"]
    assert "wait_for_a_batch" in functions(*finding["culprits"])
    assert "as of their last copy" in trace.text("report")


@pytest.fixture
def packed(bench):
    """A deadlock's trace, and the same in one file. The program is then no longer there."""
    program = bench.folder / "program"
    shutil.copy(bench.build / "scenarios/ranks", program)
    env = {"LD_LIBRARY_PATH": bench.build / "simulated", "GPUTRACE_STALL": 0.5, "TMPDIR": bench.folder}
    trace = bench.record_until(
        [program, "deadlocks_locally", "4"],
        lambda live: any(ABSENT in f["summary"] and "Deadlock" in f["summary"] for f in live.alarms()),
        env,
    )
    until(lambda: not monitors_in(bench.folder))
    file = bench.folder / "job.gputrace"
    assert trace.json("pack", "-o", file)["bytes"] == file.stat().st_size
    answers = {command: trace.json(command) for command in ["report", "locks", "leaks", "stats"]}
    answers["events"] = trace.events()
    shutil.rmtree(trace.path)
    program.unlink()
    return Trace(bench, file), answers


def test_every_command_reads_a_packed_trace_as_it_did_the_folder(bench, packed):
    trace, answers = packed
    assert trace.events() == answers.pop("events")
    for command, answer in answers.items():
        answer["run"]["folders"] = [str(trace.path)]
        assert trace.json(command) == answer
    assert "cache_lock" in trace.alarm()["summary"]
    assert trace.path.stat().st_mode & 0o077 == 0

    again = Trace(bench, bench.folder / "again.gputrace")
    trace.text("pack", "-o", again.path)
    assert again.findings() == trace.findings()

    scratch = bench.folder / "scratch"
    scratch.mkdir()
    whole = trace.path.read_bytes()
    escaping = whole[:8] + struct.pack("QQ", 8, 0) + b"../../x1" + bytes(16)
    for data, cause in [(whole[:-20], "cut off"), (whole[:200], "cut off"), (escaping, "impossible name")]:
        again.path.write_bytes(data)
        result = bench.gputrace("report", again.path, env={"TMPDIR": scratch})
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert list(scratch.iterdir()) == []


def test_a_running_job_is_packed_as_it_is_and_no_other_file_is_overwritten(bench):
    trace, env = bench.new_trace({"GPUTRACE_STALL": 0.5, "TMPDIR": bench.folder})
    process = bench.start(bench.scenario("ranks", "skips", 4), env)
    await_alarm(bench, ABSENT, trace.path)
    trace.text("pack", "-o", "job-%h.gputrace")
    bench.kill(process)
    packed = Trace(bench, bench.folder / f"job-{os.uname().nodename}.gputrace")
    assert ABSENT in packed.alarm()["summary"]
    assert "is still running" in packed.text("report")

    (bench.folder / "notes.txt").write_text("mine")
    assert bench.gputrace("pack", trace.path, "-o", "notes.txt").returncode == 2
    assert (bench.folder / "notes.txt").read_text() == "mine"


def test_copies_of_a_busy_job_are_consistent(bench):
    trace, env = bench.new_trace({"TMPDIR": bench.folder, "GPUTRACE_RING": 8})
    bench.await_line(bench.start(bench.scenario("ranks", "trains_for_ever", 4), env))
    packed = Trace(bench, bench.folder / "job.gputrace")
    for _ in range(3):
        trace.text("pack", "-o", packed.path)
        assert packed.alarms() == []
        assert all(
            "average_gradients" in functions(event) for event in packed.events("--call", "ncclAllReduce")
        )
