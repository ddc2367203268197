"""What gets into a trace: calls, threads, processes and stacks."""

import random
import shutil
import stat
import subprocess

import pytest
from harness import ROOT, functions
from rounds_of_locks import check_round_of_locks

# For each scenario, the calls that it makes; then the count and the errors, unless they are 1 and 0.
CALLS = {
    "mutexes": """pthread_mutex_init pthread_mutex_destroy pthread_mutex_lock:3:1 pthread_mutex_unlock:3:1
        pthread_mutex_trylock:1:1 pthread_mutex_timedlock:1:1 pthread_mutex_clocklock:1:1 pthread_cond_wait
        pthread_cond_timedwait:1:1 pthread_cond_clockwait:1:1 pthread_cond_signal pthread_cond_broadcast""",
    "other_locks": """pthread_rwlock_init pthread_rwlock_destroy pthread_rwlock_rdlock pthread_rwlock_wrlock
        pthread_rwlock_tryrdlock pthread_rwlock_trywrlock:1:1 pthread_rwlock_timedrdlock
        pthread_rwlock_timedwrlock:1:1 pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock:1:1
        pthread_rwlock_unlock:5:0 pthread_spin_init pthread_spin_lock pthread_spin_trylock:1:1
        pthread_spin_unlock pthread_spin_destroy pthread_barrier_init pthread_barrier_wait
        pthread_barrier_destroy""",
    "semaphores": """sem_init sem_wait sem_trywait:1:1 sem_timedwait:1:1 sem_clockwait:1:1 sem_post
        sem_destroy sem_open:2:1 sem_unlink sem_close""",
    "threads": """pthread_create:2:0 pthread_setname_np pthread_tryjoin_np:1:1 pthread_timedjoin_np:1:1
        pthread_clockjoin_np:1:1 pthread_join pthread_exit pthread_detach prctl""",
    "processes": """fork:8:0 vfork posix_spawn posix_spawnp execv:2:1 execve execvp execvpe fexecve execl
        execlp execle wait:2:1 waitpid:7:0 wait3 wait4 waitid""",
}


@pytest.mark.parametrize("scenario", CALLS)
def test_every_hook_counts_and_logs(bench, scenario):
    command = bench.scenario("calls", scenario)
    assert bench.untraced(command).returncode == 0
    trace = bench.record(command)
    calls, events = trace.calls(), trace.events()
    for entry in CALLS[scenario].split():
        name, count, errors = (entry if ":" in entry else entry + ":1:0").split(":")
        assert (name, calls[name]["count"], calls[name]["errors"]) == (name, int(count), int(errors))
        logged = [event for event in events if event["call"] == name]
        assert len(logged) == int(count)
        assert all(any(f["module"].endswith("/calls") for f in event["stack"]) for event in logged)
    assert [event["time_ns"] for event in events] == sorted(event["time_ns"] for event in events)
    assert trace.alarms() == [] and trace.losses() == {}


def test_all_ways_of_starting_a_process_join_one_run(bench):
    run = bench.record(bench.scenario("calls", "processes")).json("report")["run"]
    root, *others = run["processes"]
    assert run["other_runs"] == [] and [path.name for path in bench.folder.iterdir()] == ["trace1"]
    assert root["ending"] == {"state": "exited", "status": 0}
    assert {process["parent_pid"] for process in others} == {root["pid"]}
    endings = [process["ending"] for process in others]
    assert endings.count({"state": "exited", "status": 7}) == 10
    assert endings.count({"state": "replaced"}) == 7
    assert endings.count({"state": "killed", "signal": 9}) == 1


def test_counts_are_exact_after_the_rings_wrap(bench):
    trace = bench.record(bench.scenario("calls", "threads_in_turn", 2, 100_000))
    assert trace.calls()["pthread_mutex_lock"]["count"] == 200_000
    assert trace.json("stats")["overwritten_events"] > 390_000


def test_a_reused_ring_keeps_each_event_with_its_thread(bench):
    trace = bench.record(bench.scenario("calls", "threads_in_turn", 100, 3))
    events = trace.events("--call", "pthread_mutex_*")
    assert len(events) == 600
    assert len({event["tid"] for event in events}) == len({(e["tid"], e["object"]) for e in events}) == 100


def test_size_follows_what_is_live(bench):
    trace = bench.record(bench.scenario("calls", "threads_in_turn", 5000, 200))
    assert trace.size() < 8 << 20  # a ring each would be 640 MiB
    assert trace.alarms() == []


def test_a_kill_at_any_moment_leaves_no_torn_event(bench):
    delays = random.Random(1)
    for _ in range(12):
        command = bench.scenario("calls", "round_of_locks")
        check_round_of_locks(
            bench.record_until_ready(command, {"GPUTRACE_RING": 8}, then=delays.uniform(0, 0.01))
        )


def test_a_trace_is_private(bench):
    trace = bench.record(bench.scenario("calls", "processes"), {"API_TOKEN": "hunter2hunter2"}, umask=0)
    for path in [trace.path, *trace.path.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


def test_skipped_parts_are_left_out(bench):
    trace = bench.record(bench.scenario("calls", "mutexes"), {"GPUTRACE_SKIP": "locks,cuda"})
    assert set(trace.calls()) == {"pthread_create", "pthread_join"}
    assert "left out by GPUTRACE_SKIP: locks,cuda" in trace.text("report")


def probes(trace):
    return trace.events("--call", "pthread_spin_init")


def test_stacks_equal_those_of_libunwind(bench):
    trace = bench.record(bench.scenario("stacks", "random_chains"), {"GPUTRACE_RING": 16384})
    references = trace.process.stdout.splitlines()
    events = probes(trace)
    assert len(events) == len(references) == 3000
    for event, reference in zip(events, references):
        ours = [int(frame["offset"], 16) for frame in event["stack"] if "inlined" not in frame][1:]
        theirs = [int(address) for address in reference.split()]
        assert len(ours) == len(theirs)
        # We name a byte inside each call, and libunwind the one after it.
        assert {after - inside for inside, after in zip(ours, theirs)} <= {0, 1}
        assert "callers_unknown" not in event["stack"][-1]


@pytest.mark.parametrize(("scenario", "outermost"), [("very_deep", "recurse"), ("wrong_rule", "lying_frame")])
def test_a_stack_that_cannot_be_followed_is_cut_short_and_marked(bench, scenario, outermost):
    (event,) = probes(bench.record(bench.scenario("stacks", scenario)))
    assert event["stack"][-1]["function"] == outermost and event["stack"][-1]["callers_unknown"]


def test_every_call_of_a_long_function_leads_back_to_main(bench):
    events = probes(bench.record(bench.scenario("stacks", "long_function")))
    assert len(events) == 800
    assert all({"long_frame", "long_function", "main"} <= functions(event) for event in events)


def test_a_coroutine_has_its_own_stack(bench):
    (event,) = probes(bench.record(bench.scenario("stacks", "coroutine")))
    assert [frame["function"] for frame in event["stack"][:3]] == ["recurse"] * 3
    assert "main" not in functions(event)


@pytest.mark.parametrize("scenario", ["plugins_in_turn", "plugins_closed_unseen"])
def test_a_plugin_is_not_taken_for_the_one_that_had_its_address(bench, scenario):
    names = ["first", "second"] * (2 if scenario == "plugins_in_turn" else 1)
    plugins = [bench.build / f"scenarios/{name}_plugin.so" for name in names]
    events = probes(bench.record(bench.scenario("traps", scenario, *plugins)))
    assert [event["stack"][0]["function"] for event in events] == [f"inside_{name}_plugin" for name in names]
    assert all(scenario in functions(event) for event in events)


def test_frames_have_demangled_names_lines_and_inlined_calls(bench):
    (event,) = probes(bench.record(bench.scenario("stacks", "inlined")))
    source = ROOT / "tests/scenarios/stacks.cpp"
    lines = source.read_text().splitlines()
    for frame, name in zip(event["stack"], ["inner", "outer"]):
        assert frame["function"] == f"loader::Cache::{name}"
        assert source.samefile(frame["file"]) and f"// {name} line" in lines[frame["line"] - 1]
        assert frame.get("inlined", False) == (name == "inner")


def test_without_symbols_a_frame_is_module_and_offset(bench):
    program = bench.folder / "program"
    subprocess.run(["strip", "-o", program, bench.build / "scenarios/stacks"], check=True)
    (event,) = probes(bench.record([program, "inlined"]))
    assert event["stack"][0]["function"] == "program+" + event["stack"][0]["offset"]


def test_a_program_that_was_rebuilt_is_not_given_wrong_names(bench):
    program = shutil.copy(bench.build / "scenarios/stacks", bench.folder / "program")
    trace = bench.record([program, "inlined"])
    shutil.copy(bench.build / "scenarios/calls", program)
    assert probes(trace)[0]["stack"][0]["function"].startswith("program+0x")
    assert "has changed since the run" in trace.text("events")
