"""Two runs side by side."""

import json
import shutil
import signal
import sys

import pytest
from harness import functions


def train(bench, status=0, **settings):
    return bench.record(bench.scenario("compared", "train"), settings, status)


def with_tool(bench, fault):
    """As nsys sets up a job: its library is preloaded behind the user's, and named to the driver."""
    tool = bench.build / "scenarios/injected_tool.so"
    return {"LD_PRELOAD": f"{bench.shim}:{tool}", "CUDA_INJECTION64_PATH": tool, "TOOL_FAULT": fault}


def diff(bench, *inputs):
    """The JSON, with the text in "text"."""
    arguments = [getattr(one, "path", one) for one in inputs]
    text, document = bench.gputrace("diff", *arguments), bench.gputrace("diff", *arguments, "--json")
    assert text.returncode in (0, 1), text.stderr
    result = json.loads(document.stdout) | {"text": text.stdout}
    assert text.returncode == document.returncode == int(result["significant"])
    return result


def significant(rows):
    return {row["name"]: row for row in rows if row["significant"]}


def test_two_runs_of_a_healthy_job_do_not_differ(bench):
    result = diff(bench, train(bench), train(bench))
    assert result["text"].startswith("No significant differences.\n"), result["text"]
    assert result["libraries"] == result["variables"] == result["findings"] == result["threads"] == []
    assert result["cuda_order"]["divergence"] is None
    assert result["cuda_order"]["compared"] > 4000
    assert not result["cuda_order"]["partial"]


def test_two_runs_of_a_python_job_with_threads_and_workers_do_not_differ(bench):
    script = bench.folder / "job.py"
    script.write_text(
        "import multiprocessing, queue, threading, time\n"
        "def drain(items):\n"
        "    while items.get() is not None: pass\n"
        "items = queue.Queue(4)\n"
        "threads = [threading.Thread(target=drain, args=(items,)) for _ in range(3)]\n"
        "for thread in threads: thread.start()\n"
        "time.sleep(1)  # or a busy machine's delays would be most of their waiting\n"
        "for item in [*range(2000), None, None, None]: items.put(item)\n"
        "for thread in threads: thread.join()\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(abs, range(500), 1)\n"
    )
    result = diff(bench, *(bench.record([sys.executable, "-B", script]) for _ in range(2)))
    assert not result["significant"], result["text"]


def test_a_program_is_the_same_wherever_it_is_installed(bench):
    moved = shutil.copy(bench.build / "scenarios/compared", bench.folder)
    places = {"LD_LIBRARY_PATH": bench.build / "simulated"}
    result = diff(bench, train(bench, **places), bench.record([moved, "train"], places))
    assert not result["significant"], result["text"]
    assert [library["name"] for library in result["libraries"]] == ["compared"]


def test_a_crash_that_comes_only_with_a_tool_and_after_many_steps_is_explained(bench):
    alone = train(bench, STEPS=10000)
    profiled = train(bench, -signal.SIGSEGV, STEPS=10000, **with_tool(bench, "overflow"))
    assert profiled.json("stats")["overwritten_events"] > 0
    result = diff(bench, alone, profiled)

    assert result["text"].splitlines()[0] == (
        "A exited with status 0, and B was killed by SIGSEGV. "
        "B crashed in injected_tool.so, which only B loaded."
    )
    assert (result["a"]["profiler"], result["b"]["profiler"]) == (None, "injected_tool.so")
    (crash,) = [finding for finding in result["findings"] if finding["severity"] == "error"]
    assert (crash["only_in"], crash["kind"]) == ("b", "crash")
    assert "inside the profiler" in crash["summary"]
    assert any("append_activity_record" in name for name in functions(*crash["culprits"]))
    assert set(significant(result["libraries"])) == {"injected_tool"}
    assert set(significant(result["variables"])) == {"CUDA_INJECTION64_PATH", "LD_PRELOAD"}
    assert result["threads"] == []

    # Its buffer holds 20,480 launches, and each third one is followed by a synchronize.
    divergence = result["cuda_order"]["divergence"]
    set_up = divergence["a"]["calls"] - 4 * 10000 - 1
    assert divergence["after"] == set_up + 20480 + 20480 // 3
    assert (divergence["b"]["next"]["call"], divergence["b"]["next"]["result"]) == ("cuLaunchKernel", None)
    assert "B never returns from cuLaunchKernel in " in result["text"]


def test_a_call_that_one_run_makes_is_found_long_after_the_rings_have_wrapped(bench):
    result = diff(bench, train(bench, STEPS=20000), train(bench, STEPS=20000, CHECKPOINT_AT=9000))
    divergence = result["cuda_order"]["divergence"]
    assert divergence["significant"]
    assert divergence["a"]["calls"] - divergence["after"] == 4 * 11000 - 3 + 1
    assert [divergence[side]["next"]["call"] for side in "ab"] == ["cuCtxSynchronize", "cuMemcpyDtoH"]
    (copy,) = significant(result["calls"]).values()
    assert (copy["name"], copy["a"], copy["b"]) == ("cuMemcpyDtoH", 0, 1)
    assert any("save_checkpoint" in name for name in functions(copy))


def test_one_more_round_of_a_loop_is_shown_but_is_no_alarm(bench):
    result = diff(bench, train(bench), train(bench, EXTRA_LAYER_AT=500))
    assert not result["significant"], result["text"]
    assert result["cuda_order"]["divergence"]["b"]["next"]["call"] == "cuLaunchKernel"
    assert "CUDA calls first diverge" in result["text"]


def test_a_call_that_fails_in_one_run(bench):
    result = diff(bench, train(bench), train(bench, SIMULATED_CUDA_FAIL="cuCtxSynchronize:700:1"))
    assert [(name, row["a"], row["b"]) for name, row in significant(result["errors"]).items()] == [
        ("cuCtxSynchronize", 0, 1)
    ]
    divergence = result["cuda_order"]["divergence"]
    assert [divergence[side]["next"]["result"] for side in "ab"] == [0, 1]


def test_waits_threads_and_peaks_are_compared_by_site(bench):
    changes = {"LOADERS": 12, "WEIGHTS_MIB": 64, "SIMULATED_CUDA_STALL": "cuCtxSynchronize:5:1500"}
    result = diff(bench, train(bench, STEPS=10), train(bench, STEPS=10, **changes))
    threads = significant(result["threads"])["pthread_create"]
    assert (threads["a"], threads["b"]) == (4, 12)
    memory = significant(result["peaks"])["device memory"]
    assert (memory["a"], memory["b"], memory["unit"]) == (4 << 20, 64 << 20, "bytes")
    assert any("load_weights" in name for name in functions(memory))
    assert any("finish_step" in name for name in functions(significant(result["waits"])["cuCtxSynchronize"]))


def test_the_threshold_of_calls_is_exact(bench):
    assert "cuCtxSynchronize" in significant(
        diff(bench, train(bench, STEPS=50), train(bench, STEPS=55))["calls"]
    )


def test_processes_that_take_turns_are_not_added_up(bench):
    program = bench.scenario("compared", "train")
    once, twice = (
        bench.record(["sh", "-c", '"$@"; ' * count + "exit", "sh", *program], {"STEPS": 10})
        for count in (1, 2)
    )
    assert diff(bench, once, twice)["peaks"] == []
    leaking = [bench.record(t.process.args, {"STEPS": 100, "LEAK": 1}) for t in (once, twice)]
    first, second = (trace.json("leaks")["devices"][0]["bytes"] for trace in leaking)
    assert first == second > 0


def test_a_job_of_ranks_with_no_launcher_fails_if_any_does(bench):
    def record(*endings):
        trace, env = bench.new_trace({"GPUTRACE_RUN": "job", "WORLD_SIZE": 2})
        for rank, ending in enumerate(endings):
            bench.untraced([sys.executable, "-c", ending], env | {"RANK": rank})
        return trace

    failed = record("pass", "raise ValueError('no such shard')")
    assert "no such shard" in failed.alarm()["summary"]
    assert "exited with status 1" in " ".join(failed.text("report").split())
    assert diff(bench, record("pass", "pass"), record("pass", "raise SystemExit(1)"))["significant"]


def test_a_finding_is_listed_only_if_the_other_run_lacks_it(bench):
    leaking, again, fixed = (train(bench, LEAK=leaks, STEPS=12000) for leaks in (1, 1, 0))
    assert diff(bench, leaking, again)["findings"] == []
    alarms = [finding for finding in diff(bench, leaking, fixed)["findings"] if finding["severity"] != "note"]
    assert [(finding["only_in"], finding["kind"]) for finding in alarms] == [("a", leaking.alarm()["kind"])]


def test_libraries_that_appear_in_no_stack_and_their_versions(bench):
    def with_plugin(source, name):
        folder = bench.folder / f"{source}-{name}"
        folder.mkdir()
        shutil.copy(bench.build / "scenarios" / source, folder / name)
        (folder / "libextra.so.1").symlink_to(name)
        return train(bench, PLUGIN=folder / "libextra.so.1")

    old = with_plugin("injected_tool.so", "libextra.so.1.2")
    assert significant(diff(bench, train(bench), old)["libraries"])["libextra"]["a"] is None
    newer = significant(diff(bench, old, with_plugin("injected_tool.so", "libextra.so.1.3"))["libraries"])
    assert [(row["a"], row["b"]) for row in newer.values()] == [("libextra.so.1.2", "libextra.so.1.3")]
    rebuilt = with_plugin("first_plugin.so", "libextra.so.1.2")
    assert set(significant(diff(bench, old, rebuilt)["libraries"])) == {"libextra"}


def test_only_listed_variables_are_recorded_and_their_text_stays_text(bench):
    odd = train(bench, NCCL_DEBUG="\x1b[2JINFO\nRANK=7", NCCL_TOKEN="secret", SLURM_JOB_ID=2)
    result = diff(bench, train(bench, NCCL_DEBUG=None, SLURM_JOB_ID=1), odd)
    assert [(row["name"], row["b"], row["significant"]) for row in result["variables"]] == [
        ("NCCL_DEBUG", "\x1b[2JINFO", True),
        ("SLURM_JOB_ID", "2", False),
    ]
    assert "\x1b" not in result["text"]
    assert not any(b"secret" in file.read_bytes() for file in odd.path.rglob("*.gpt"))


def test_two_ranks_of_one_run(bench):
    trace = bench.record(bench.scenario("compared", "two_ranks"))
    result = diff(bench, trace, "--ranks", "0,1")
    assert (result["a"]["part"], result["b"]["part"]) == ("rank 0", "rank 1")
    assert result["cuda_order"]["divergence"]["b"]["next"]["call"] == "cuMemcpyDtoH"
    assert significant(result["variables"]) == {}
    assert not diff(bench, trace, "--ranks", "1,1")["significant"]
    pids = sorted(
        {process["pid"] for process in trace.json("stats")["run"]["processes"]}
        - {trace.json("stats")["run"]["processes"][0]["pid"]}
    )
    assert set(significant(diff(bench, trace, "--pids", f"{pids[0]},{pids[1]}")["calls"])) == {"cuMemcpyDtoH"}
    # Each rank is compared with its own number.
    assert not diff(bench, trace, bench.record(bench.scenario("compared", "two_ranks")))["significant"]


def test_two_runs_in_one_folder(bench):
    trace = train(bench)
    train(bench, GPUTRACE_DIR=trace.path, CHECKPOINT_AT=1)
    run = trace.json("stats")["run"]
    result = diff(bench, trace, "--runs", f"{run['other_runs'][0]},{run['id']}")
    assert [(row["a"], row["b"]) for row in significant(result["calls"]).values()] == [(0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs two traces"),
        (["nowhere"], "nowhere"),
        (["--ranks", "0,1"], "has no ranks"),
        (["--ranks", "0"], "two values"),
        (["--pids", "1,1"], "has no process 1"),
    ],
)
def test_misuse_is_named(bench, arguments, message):
    result = bench.gputrace("diff", train(bench, STEPS=1).path, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_tool_s_calls_thread_locks_and_memory_are_not_the_job_s(bench):
    alone, profiled = train(bench), train(bench, **with_tool(bench, "leak"))
    for name in ("pthread_create", "pthread_mutex_lock", "cuMemAlloc", "cuLaunchKernel"):
        assert profiled.calls()[name]["count"] == alone.calls()[name]["count"]
    profiler = profiled.json("stats")["profiler"]
    assert (profiler["name"], len(profiler["tids"]), profiler["pids"]) == ("injected_tool.so", 1, [])
    assert profiler["calls"] >= 3 * 3000
    assert profiled.alarms() == []
    assert diff(bench, alone, profiled)["cuda_order"]["divergence"] is None
    # A library that is not known to be a profiler's is part of the job.
    assert train(bench, **with_tool(bench, "leak") | {"CUDA_INJECTION64_PATH": None}).alarms()


def test_a_deadlock_inside_a_tool_is_reported_as_its_own(bench):
    alarm = bench.record_hang(bench.scenario("compared", "train"), with_tool(bench, "deadlock")).alarm()
    assert "inside the profiler, injected_tool.so" in alarm["summary"]
    assert "without injected_tool.so" in alarm["advice"]
