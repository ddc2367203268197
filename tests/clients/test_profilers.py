"""Under the real nsys and nvprof, from scripts/fetch-profilers.sh. With no device, they see no CUDA."""

import json
import os
import signal

import pytest
from clients import FETCHED, PATIENCE
from harness import Trace

QUICKLY = "-t osrt -s none --cpuctxsw=none"


@pytest.fixture
def env(bench):
    # nsys adds an installed toolkit to this path, ahead of the job's run path. It cannot start on the
    # simulated driver, so only the runtime is named.
    runtime = bench.folder / "runtime"
    runtime.mkdir()
    (runtime / "libcudart.so.13").symlink_to(bench.build / "simulated/libcudart.so.13")
    folders = [
        *FETCHED.glob("profilers/nsight-compute-*/host/target-linux-x64"),
        *FETCHED.glob("profilers/bin"),
    ]
    assert len(folders) == 2, "run scripts/fetch-profilers.sh"
    return {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": runtime,
        "QUADD_ALWAYS_DISABLE_TELEMETRY": 1,
    }


def job(bench, ending=0):
    """Starts five threads and forks three times."""
    return bench.scenario("compared", "threads_and_forks", ending)


def run_under(bench, env, profiler, command):
    trace = Trace(bench, bench.folder / "trace 100%")
    trace.process = bench.gputrace(
        "run", "-o", trace.path, "--under", profiler, "--", *command, env=env, timeout=PATIENCE
    )
    assert "done\n" in trace.process.stdout, trace.process
    return trace


def check_against_report(bench, env, trace, report):
    stats = trace.json("stats")
    assert stats["profiler"]["name"] == "nsys"
    assert stats["profiler"]["calls"] > 0
    assert len(stats["profiler"]["tids"]) > 0
    assert stats["calls"]["pthread_mutex_lock"]["count"] == 5 * 2000
    assert trace.alarms() == []
    result = bench.gputrace("diff", trace.path, report, "--json", env=env, timeout=PATIENCE)
    assert result.returncode == 0, result
    counts = {row["name"]: (row["a"], row["b"]) for row in json.loads(result.stdout)["counts"]}
    assert (counts["pthread_create"], counts["fork"]) == ((5, 5), (3, 3))


def test_run_under_nsys(bench, env):
    trace = run_under(bench, env, "nsys", job(bench, 3))
    assert trace.process.returncode == 3
    (report,) = trace.path.glob("*.nsys-rep")
    check_against_report(bench, env, trace, report)


def test_shim_outermost(bench, env):
    command = ["nsys", "profile", *QUICKLY.split(), "--export=sqlite", "-o", "report", *job(bench)]
    trace = bench.record(command, env, timeout=PATIENCE)
    assert len(trace.json("stats")["profiler"]["pids"]) >= 3
    assert "Job:   " + str(job(bench)[0]) in trace.text("report")
    check_against_report(bench, env, trace, "report.sqlite")


def test_nsys_outermost(bench, env):
    trace = Trace(bench, bench.folder / "trace")
    settings = f"LD_PRELOAD={bench.shim},GPUTRACE_DIR={trace.path}"
    command = ["nsys", "profile", *QUICKLY.split(), "-e", settings, "-o", "report", *job(bench)]
    assert bench.untraced(command, env, timeout=PATIENCE).returncode == 0
    check_against_report(bench, env, trace, "report.nsys-rep")


def test_nsys_around_gputrace_run(bench, env):
    trace = Trace(bench, bench.folder / "trace")
    inner = [bench.build / "bin/gputrace", "run", "-o", trace.path, "--", *job(bench)]
    command = ["nsys", "profile", *QUICKLY.split(), "-o", "report", *inner]
    assert bench.untraced(command, env, timeout=PATIENCE).returncode == 0
    assert trace.calls()["pthread_create"]["count"] == 5
    assert bench.gputrace("stats", "report.nsys-rep", env=env, timeout=PATIENCE).returncode == 0


def test_only_the_profiler_differs_from_a_run_without_it(bench, env):
    trace = run_under(bench, env, f"nsys {QUICKLY}", job(bench))
    result = json.loads(bench.gputrace("diff", bench.record(job(bench)).path, trace.path, "--json").stdout)
    assert "libToolsInjection64" in {library["name"] for library in result["libraries"]}
    assert "NSYS_PROFILING_SESSION_ID" in {variable["name"] for variable in result["variables"]}
    assert result["calls"] == result["threads"] == result["findings"] == []


@pytest.mark.parametrize("profiler", [f"nsys {QUICKLY}", "nvprof"])
@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_the_job_s_ending_is_told_and_not_the_profiler_s(bench, env, profiler, number):
    trace = run_under(bench, env, profiler, job(bench, -number))
    assert f"was killed by {number.name}" in trace.text("report")
    assert [alarm["kind"] for alarm in trace.alarms()] == (["crash"] if number == signal.SIGSEGV else [])
    assert "inside the profiler" not in trace.text("report")


def test_run_under_nvprof(bench, env):
    trace = run_under(bench, env, "nvprof", job(bench))
    stats = trace.json("stats")
    assert (stats["profiler"]["name"], len(stats["profiler"]["pids"])) == ("nvprof", 1)
    assert (stats["calls"]["pthread_create"]["count"], stats["calls"]["fork"]["count"]) == (5, 3)
    assert trace.alarms() == []
