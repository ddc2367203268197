"""The real torchrun and Open MPI, on loopback or between hosts made of namespaces."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import watched
from clients import FETCHED, PATIENCE
from harness import ROOT, functions

PROGRAMS = ROOT / "tests/clients/programs"
TORCHRUN = [os.environ.get("TORCH_PYTHON", FETCHED / "venv/bin/python"), "-m", "torch.distributed.run"]
ABSENT = "Ranks 0, 1 and 3 wait in all-reduce 6"


def on_loopback(command):
    """In a network of its own, so that ports are free and nothing else can be reached."""
    if subprocess.run(["unshare", "--net", "ip", "link"], capture_output=True).returncode != 0:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    return ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def settings(bench):
    return {"GPUTRACE_STALL": 1, "TMPDIR": bench.folder, "JOB": "job", "GLOO_SOCKET_IFNAME": "lo"}


def await_alarm(bench, says, *traces):
    deadline = time.monotonic() + PATIENCE
    while True:
        result = bench.gputrace("report", "--json", *traces)
        findings = json.loads(result.stdout)["findings"] if result.returncode == 1 else []
        if findings and says in findings[0]["summary"]:
            return findings[0]
        assert time.monotonic() < deadline, result
        time.sleep(0.5)


@pytest.fixture(autouse=True)
def end_ranks(bench):
    """Launchers put their ranks in process groups of their own. This test's have its folder in TMPDIR."""
    yield
    mark = b"TMPDIR=" + bytes(bench.folder) + b"\0"
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "environ").read_bytes():
                os.kill(int(process.name), signal.SIGKILL)


def torchrun(ranks, *rest):
    return on_loopback([*TORCHRUN, "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}", *rest])


def test_a_healthy_gloo_job(bench):
    trace = bench.record(torchrun(2, PROGRAMS / "gloo_job.py", "healthy"), settings(bench), timeout=PATIENCE)
    assert trace.alarms() == []


def test_gloo_ranks_are_grouped_by_stack(bench):
    trace, env = bench.new_trace(settings(bench))
    bench.start(torchrun(3, PROGRAMS / "gloo_job.py", "diverges"), env)
    finding = await_alarm(bench, "ranks 0 and 2 wait in all_reduce", trace.path)
    assert "rank 1 waits in barrier" in finding["summary"]
    assert "save_on_one_rank" in functions(*finding["culprits"])
    assert "average_gradients" not in functions(*finding["culprits"])


def test_a_rank_s_exception_comes_before_torchrun_s_and_its_peer_s(bench):
    job = torchrun(2, PROGRAMS / "gloo_job.py", "raises")
    trace = bench.record(job, settings(bench), status=1, timeout=PATIENCE)
    assert "KeyError in load_batch" in trace.alarm()["summary"]


def test_gloo_s_timeout_blames_the_rank_that_was_at_work(bench):
    job = torchrun(2, PROGRAMS / "gloo_job.py", "times_out")
    finding = bench.record(job, settings(bench), status=1, timeout=PATIENCE).alarm()
    assert "rank 1 is not there: it was at work in evaluate" in finding["summary"]


def test_a_rank_that_stops_early_is_shown_at_its_last_collective(bench):
    job = torchrun(2, PROGRAMS / "gloo_job.py", "stops_early")
    (culprit,) = bench.record(job, settings(bench), status=1, timeout=PATIENCE).alarm()["culprits"]
    assert culprit["ranks"] == [1] and "average_gradients" in functions(culprit)


@pytest.mark.parametrize(
    ("job", "kind", "culprit"),
    [
        ("in_a_data_loader", "worker-died", "__getitem__"),
        ("in_a_rank_with_no_variables", "rank-absent", "stop_early"),
    ],
)
def test_a_process_that_exits_with_success_too_soon(bench, job, kind, culprit):
    command = on_loopback([TORCHRUN[0], PROGRAMS / "leaves_early.py", job])
    finding = bench.record(command, settings(bench), status=1, timeout=PATIENCE).alarm()
    assert finding["kind"] == kind and culprit in functions(*finding["culprits"])


def test_an_exception_that_a_barrier_holds_back(bench):
    trace, env = bench.new_trace(settings(bench))
    bench.start(torchrun(2, PROGRAMS / "gloo_job.py", "raises_before_a_barrier"), env)
    finding = await_alarm(bench, "KeyError in load_batch", trace.path)
    assert "load_batch" in functions(finding["culprits"][0]) and finding["culprits"][0]["ranks"] == [1]


def test_gloo_ranks_that_all_receive_first_are_blamed(bench):
    trace, env = bench.new_trace(settings(bench))
    bench.start(torchrun(2, PROGRAMS / "gloo_job.py", "receives_first"), env)
    finding = await_alarm(bench, "every rank receives first", trace.path)
    (culprit,) = finding["culprits"]
    assert "exchange_activations" in functions(culprit) and culprit["ranks"] == [0, 1]


def test_a_launcher_that_reads_one_rank_at_a_time(bench):
    trace, env = bench.new_trace(settings(bench) | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500})
    launcher = (
        "import os, subprocess, sys\n"
        "each = [os.environ | {'RANK': rank, 'WORLD_SIZE': '2'} for rank in '01']\n"
        "ranks = [subprocess.Popen(sys.argv[1:], env=env, stdout=subprocess.PIPE) for env in each]\n"
        "ranks[0].communicate()\n"
    )
    bench.start(
        on_loopback([TORCHRUN[0], "-c", launcher, TORCHRUN[0], PROGRAMS / "gloo_job.py", "logs"]), env
    )
    finding = await_alarm(bench, "That all_reduce needs the writer", trace.path)
    assert (finding["kind"], finding["severity"]) == ("rank-absent", "error")


def test_after_a_restart_the_last_attempt_counts(bench):
    trace, env = bench.new_trace(settings(bench))
    job = bench.scenario("ranks", "skips_in_the_second_attempt")
    bench.start(torchrun(4, "--max-restarts=1", "--no-python", *job), env)
    finding = await_alarm(bench, "it waits for a signal", trace.path)
    assert finding["summary"].startswith(ABSENT)
    assert "wait_for_a_batch" in functions(*finding["culprits"])


@pytest.fixture(scope="module")
def mpi_job(tmp_path_factory):
    if not shutil.which("mpicc"):
        pytest.skip("needs Open MPI: openmpi-bin and libopenmpi-dev")
    built = tmp_path_factory.mktemp("mpi") / "mpi_job"
    subprocess.run(["mpicc", "-g", PROGRAMS / "mpi_job.c", "-o", built], check=True)
    return built


def mpirun(bench, trace, ranks, *job, yields=True):
    """Only the ranks are traced, as they are on other hosts."""
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "pml", "ob1"]
    options += ["--mca", "mpi_yield_when_idle", str(int(yields))]
    exported = ["-x", f"LD_PRELOAD={bench.shim}", "-x", f"GPUTRACE_DIR={trace.path}"]
    return on_loopback(["mpirun", *options, "-n", str(ranks), *exported, *job])


def test_the_ranks_of_each_mpirun_are_one_run(bench, mpi_job):
    trace, _ = bench.new_trace()
    for _ in range(2):
        result = bench.untraced(
            mpirun(bench, trace, 3, mpi_job, "healthy"), settings(bench), timeout=PATIENCE
        )
        assert result.returncode == 0, result
    assert len(list(trace.path.glob("run-mpi-*"))) == 2
    assert trace.alarms() == []


@pytest.mark.parametrize(
    ("fault", "says", "culprit"),
    [
        ("diverges", "rank 1 waits in MPI_Barrier", "save_on_one_rank"),
        ("stays_away", "rank 1 is not there", "wait_for_a_batch"),
    ],
)
@pytest.mark.parametrize("yields", [True, False])
def test_mpi_ranks_are_grouped_by_stack(bench, mpi_job, fault, says, culprit, yields):
    trace, _ = bench.new_trace()
    bench.start(mpirun(bench, trace, 3, mpi_job, fault, yields=yields), settings(bench))
    finding = await_alarm(bench, says, trace.path)
    assert "0 and 2 wait in MPI_Allreduce" in finding["summary"]
    assert culprit in functions(*finding["culprits"])


@pytest.mark.parametrize("yields", [True, False])
def test_mpi_ranks_that_only_communicate_are_at_work(bench, mpi_job, yields):
    trace, _ = bench.new_trace()
    bench.start(mpirun(bench, trace, 2, mpi_job, "only_communicates", yields=yields), settings(bench))
    watched.await_snapshots(trace, 3)
    assert trace.alarms() == []


@pytest.fixture
def hosts():
    """For each of two hosts, the words that run a command on it. A cable joins them and nothing else."""
    names = [f"gputrace{os.getpid()}{letter}" for letter in "ab"]
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode
    ):
        pytest.skip("needs iproute2, and the right to make namespaces")
    try:
        steps = [f"netns add {names[1]}", f"-n {names[0]} link add eth0 type veth peer eth0 netns {names[1]}"]
        for number, name in enumerate(names, 1):
            steps += [f"-n {name} address add 10.0.0.{number}/24 dev eth0"]
            steps += [f"-n {name} link set {device} up" for device in ["lo", "eth0"]]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        # With pids of their own, so that the same ones are in use on both.
        isolate = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
        yield [
            ["ip", "netns", "exec", name, *isolate, f'hostname 10.0.0.{number} && exec "$@"', "sh"]
            for number, name in enumerate(names, 1)
        ]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_two_hosts_share_a_folder_and_each_packs_its_part(bench, hosts):
    trace = bench.folder / "trace"
    gputrace = bench.build / "bin/gputrace"
    env = settings(bench) | {"GPUTRACE_LOCAL": bench.folder / "local"}
    agents = []
    for number, host in enumerate(hosts):
        options = ["--nnodes=2", f"--node-rank={number}", "--master-addr=10.0.0.1", "--nproc-per-node=2"]
        job = [*TORCHRUN, *options, "--no-python", *bench.scenario("ranks", "skips")]
        agents.append(bench.start([*host, gputrace, "run", "-o", trace, "--", *job], env))
    finding = await_alarm(bench, ABSENT, trace)
    assert "wait_for_a_batch" in functions(*finding["culprits"])
    for agent in agents:
        bench.kill(agent)
    shutil.rmtree(bench.folder / "local")

    for host in hosts:
        result = bench.untraced([*host, gputrace, "pack", trace, "-o", "part-%h.gputrace"])
        assert result.returncode == 0, result
    parts = sorted(bench.folder.glob("part-*"))
    assert [part.name for part in parts] == ["part-10.0.0.1.gputrace", "part-10.0.0.2.gputrace"]
    assert await_alarm(bench, ABSENT, *parts)["summary"] == finding["summary"]
    assert "ranks 2 and 3 are missing" in bench.gputrace("report", parts[0]).stdout
