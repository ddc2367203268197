"""Python's frames, locks, GIL and exceptions. PYTHONS lists more interpreters, separated by colons."""

import json
import sys
from pathlib import Path

import pytest
from harness import PYTHONS, ROOT, WITH_GIL, functions

SCRIPTS = ROOT / "tests/scenarios/python"


@pytest.fixture(params=PYTHONS)
def python(request):
    return request.param


def job(python, *arguments):
    return [python, "-B", SCRIPTS / "jobs.py", *arguments]


def test_frames_equal_python_s_own_and_are_in_order_among_the_native_ones(bench, python):
    trace = bench.record([python, "-B", SCRIPTS / "chains.py"], {"GPUTRACE_RING": 8192})
    references = [json.loads(line) for line in trace.process.stdout.splitlines()]
    events = trace.events("--call", "pthread_spin_init")
    assert len(events) == len(references) == 400
    for event, reference in zip(events, references):
        stack = event["stack"]
        assert [[f["function"], f["file"], f["line"]] for f in stack if "python" in f] == reference
        assert not any(frame["function"].startswith("_PyEval") for frame in stack)
        order = [f["function"] for f in stack if "python" in f or f["function"].startswith("qsort")]
        callbacks = [index for index, name in enumerate(order) if name == "compare"]
        assert all(order[index + 1].startswith("qsort") for index in callbacks)
        assert "python" not in stack[0]
    assert trace.losses() == {}


@pytest.mark.parametrize(
    ("scenario", "kind", "culprits", "says"),
    [
        ("process_cycle fork", "deadlock", {"forwards", "backwards"}, "lock made at jobs.py"),
        ("process_cycle spawn", "deadlock", {"forwards", "backwards"}, "lock made at jobs.py"),
        ("process_cycle forkserver", "deadlock", {"forwards", "backwards"}, "multiprocessing lock"),
        ("join_under_lock", "deadlock", {"leave_locked", "need"}, "waits to join"),
        ("relock", "self-deadlock", {"leave_locked", "need"}, "Lock first taken at jobs.py"),
        ("relock_in_signal_handler", "self-deadlock", {"relock_in_signal_handler", "need"}, "already took"),
        ("relock_in_finalizer", "self-deadlock", {"relock_in_finalizer", "__del__"}, "already took"),
        ("holder_died", "lock-holder-exited", {"leave_locked", "fail_holding"}, "died of ValueError"),
        ("condition_restores_depth", "lock-holder-exited", {"wait_at_depth_two"}, "threading.RLock"),
        ("held_at_fork", "lock-inherited-across-fork", {"leave_locked"}, "Lock first taken at jobs.py"),
        ("gil_against_mutex", "deadlock", {"complete_under_mutex", "gil_against_mutex"}, "the GIL"),
    ],
)
def test_a_hang_is_blamed_on_python_lines(bench, python, scenario, kind, culprits, says):
    finding = bench.record_hang(job(python, *scenario.split()), WITH_GIL if "gil" in scenario else {}).alarm()
    assert finding["kind"] == kind and says in finding["summary"]
    assert culprits <= functions(*finding["culprits"])


def test_a_report_has_thread_names_and_source_lines(bench, python):
    trace = bench.record_hang(job(python, "thread_cycle"), victims=1)
    finding = trace.alarm()
    assert {"forwards", "backwards"} <= functions(*finding["culprits"])
    assert "thread_cycle" in functions(*finding["victims"]) and "get" not in functions(*finding["victims"])
    text = trace.text("report")
    assert "(actor with a rather long name)" in text and "| with second:" in text


@pytest.mark.parametrize("scenario", ["inversion", "inversion_of_conditions", "inversion_on_exit_stacks"])
def test_an_inversion_of_python_locks_is_a_warning(bench, python, scenario):
    finding = bench.record(job(python, scenario)).alarm()
    assert finding["severity"] == "warning" and {"forwards", "backwards"} <= functions(*finding["culprits"])
    assert "forwards (" in finding["summary"]  # also from behind an __enter__


@pytest.mark.parametrize(
    "scenario", ["ordered_by_join", "addresses_reused", "native_inversion_under_gil", "results_are_unchanged"]
)
def test_a_healthy_job_has_no_finding(bench, python, scenario):
    assert bench.record(job(python, scenario), WITH_GIL if "gil" in scenario else {}).findings() == []


@pytest.mark.parametrize(
    "scenario", ["native_signal_handler", "cuda_call_during_library_scan", "many_short_lived_locks"]
)
def test_no_harm(bench, python, scenario):
    env = {"TICKING_PLUGIN": "ticking.so", "CUDA_CLIENT": "cuda_client.so"}
    trace = bench.record(job(python, scenario), {name: bench.build / "scenarios" / env[name] for name in env})
    assert trace.alarms() == [] and set(trace.losses()) <= {"nested_calls"}


@pytest.mark.parametrize("scenario", ["idle", "busy"])
def test_killing_a_healthy_job_is_no_finding(bench, python, scenario):
    for delay in (0.01, 0.03, 0.1):
        assert bench.record_until_ready(job(python, scenario), then=delay).alarms() == []


@pytest.mark.parametrize(
    ("primitive", "name"), [("queue", "queue.Queue.get"), ("event", "threading.Event.wait")]
)
def test_a_wait_is_called_what_the_program_called(bench, python, primitive, name):
    def is_named(trace):
        return any(f"waits in {name}" in party["role"] for party in trace.findings()[0]["culprits"])

    assert bench.record_until(job(python, "waits_holding_a_lock", primitive), is_named).alarms() == []


def test_a_forked_worker_holds_none_of_the_interpreter_s_locks(bench, python):
    trace = bench.record(job(python, "locks_after_fork"))
    assert any(event["stack"][0]["function"] == "work" for event in trace.events("--call", "threading.*"))
    edges = trace.json("locks")["edges"]
    assert [edge for edge in edges if edge["taken_at"][0]["function"] == "work" or edge["on_cycle"]] == []


def test_frames_move_on_in_a_subinterpreter_with_its_own_gil(bench, python):
    if bench.is_older(python, 12):
        pytest.skip("from Python 3.12")
    ask = (
        "import sys; sys.exit(sys.version_info >= (3, 15) and 'libpython' in open('/proc/self/maps').read())"
    )
    if bench.untraced([python, "-c", ask]).returncode:
        pytest.skip("a shared library of 3.15 has frames only under the main GIL")
    events = bench.record(job(python, "subinterpreter"), WITH_GIL).events("--call", "pthread_mutex_lock")
    assert {"first", "second"} <= functions(*events)


def test_freeing_code_does_not_mix_up_other_functions(bench, python):
    trace = bench.record(job(python, "functions_in_turn"), {"GPUTRACE_RING": "65536"})
    callers = [event["stack"][0]["function"] for event in trace.events("--call", "threading.Lock.acquire")]
    assert [name for name in callers if name.startswith("step")] == [f"step{i}" for i in range(10)] * 38


def test_waits_for_a_lock_that_is_handed_over_are_counted(bench, python):
    trace = bench.record(job(python, "take_turns"))
    rows = [row for row in trace.json("locks")["contention"] if "work" in functions(row)]
    # A thread can also be kept from the lock by losing the GIL just before it asks.
    assert sum(row["waits"] for row in rows) >= int(trace.process.stdout) * 0.8


def test_the_workers_of_a_terminated_pool_are_not_still_waiting(bench):
    assert bench.record(job(sys.executable, "terminates_a_pool")).json("locks")["waits"] == []


def test_the_descriptors_of_one_line_are_one_leak(bench):
    finding = bench.record(job(sys.executable, "keeps_pipes")).alarm()
    assert finding["kind"] == "descriptor-leak" and finding["culprits"][0]["count"] > 200


def test_idle_workers_are_not_even_mentioned(bench, python):
    (note,) = bench.record_until_ready(job(python, "idle_pool"), then=0.05).findings()
    assert (note["kind"], note["culprits"], note["victims"]) == ("killed", [], [])


def test_blocking_with_the_gil_is_a_note(bench, python):
    (note,) = bench.record(job(python, "blocks_with_gil"), WITH_GIL).findings()
    assert note["kind"] == "blocked-holding-gil" and "blocks_with_gil" in functions(*note["culprits"])


@pytest.mark.parametrize(
    ("where", "status"),
    [("thread", 0), ("process", 0), ("main", 1), ("own hook", 1), ("chained hook", 1), ("exiting hook", 2)],
)
def test_an_uncaught_exception_is_recorded(bench, python, where, status):
    (finding,) = bench.record(job(python, "fails", where), status=status).findings()
    assert (finding["kind"], finding["severity"]) == ("uncaught-exception", "error" if status else "note")
    assert "ValueError in fail_holding" in finding["summary"] and "corrupt record, 3" in finding["summary"]
    frame = finding["culprits"][0]["stack"][0]
    assert "raise ValueError" in (SCRIPTS / "jobs.py").read_text().splitlines()[frame["line"] - 1]


@pytest.mark.parametrize("where", ["test runner", "notebook"])
def test_what_others_keep_in_last_value_was_caught(bench, python, where):
    (note,) = bench.record(job(python, "fails", where), status=1).findings()
    assert (note["kind"], note["severity"]) == ("exited", "note")


@pytest.mark.parametrize("depth", [1, 100])
def test_a_worker_s_traceback_is_read_from_the_message(bench, python, depth):
    finding = bench.record(job(python, "relays", str(depth)), status=1).alarm()
    assert "passes on a worker's KeyError in look_up" in finding["summary"]
    assert finding["summary"].endswith(": 'étiquette'")
    stack = finding["culprits"][0]["stack"]
    assert [frame["function"] for frame in stack[:3]] == ["look_up", "look_further", "look_up"]
    assert "étiquette" in (SCRIPTS / "jobs.py").read_text().splitlines()[stack[0]["line"] - 1]
    assert stack[-1].get("callers_unknown", False) == (depth == 100)


@pytest.mark.parametrize("name", ["pool_relays", "executor_relays"])
def test_a_worker_s_traceback_is_read_from_the_cause(bench, python, name):
    finding = bench.record(job(python, name), status=1).alarm()
    assert "passes on a worker's KeyError in look_up" in finding["summary"]
    assert "look_further" in functions(finding["culprits"][0])


def test_an_exception_has_the_message_of_one_that_it_wraps(bench, python):
    assert bench.record(job(python, "wraps"), status=1).alarm()["summary"].endswith(": diverged, 7")


def test_a_long_message_is_cut_between_characters(bench):
    finding = bench.record([sys.executable, "-c", "raise ValueError(chr(233) * 5000)"], status=1).alarm()
    assert finding["summary"].endswith(": " + "é" * 255)


def test_a_framework_s_refusal_after_a_fork_blames_the_initialization(bench, python):
    finding = bench.record(job(python, "is_refused"), {"LD_LIBRARY_PATH": bench.build / "simulated"}).alarm()
    assert (finding["kind"], finding["severity"]) == ("cuda-after-fork", "error")
    assert "probe_gpu" in functions(finding["culprits"][0]) and "use_gpu" in functions(*finding["victims"])


def test_the_gil_s_own_calls_are_logged_only_on_request(bench, python):
    command = job(python, "ordered_by_join")
    assert "pthread_cond_signal" not in bench.record(command).calls()
    assert "pthread_cond_signal" in bench.record(command, {"GPUTRACE_EVENTS": "all"}).calls()


def test_a_condition_s_check_of_its_lock_is_logged_only_on_request(bench, python):
    script = """import threading
def try_lock(lock):
    condition = threading.Condition(lock)
    with condition:
        condition.notify()
        assert not lock.acquire(False)
    assert not condition._is_owned()
try_lock(threading.Lock())
"""

    def record(variables):
        trace = bench.record([python, "-c", script], variables)
        tries = [
            (next(frame["function"] for frame in event["stack"] if "python" in frame), event["result"])
            for event in trace.events("--call", "threading.Lock.acquire")
            if "try_lock" in functions(event)
        ]
        counts = trace.calls()["threading.Lock.acquire"]
        return tries, (counts["count"], counts["errors"])

    tries, counts = record({})
    assert tries == [("__enter__", 1), ("try_lock", 0), ("_is_owned", 1)]
    assert record({"GPUTRACE_EVENTS": "all"}) == ([tries[0], ("_is_owned", 0), *tries[1:]], counts)


def test_a_native_fork_handler_can_use_python_s_locks(bench, python):
    script = """import ctypes, os, queue, threading
items = queue.Queue()
def flush():
    with threading.RLock():
        items.put(items.qsize())
callback = ctypes.CFUNCTYPE(None)(flush)
ctypes.CDLL(None).call_before_fork(callback)
if os.fork() == 0:
    os._exit(0)
assert os.wait()[1] == 0 and items.unfinished_tasks == 1
"""
    preload = f"{bench.build}/lib/libgputrace.so {bench.build}/scenarios/fork_handler.so"
    assert bench.record([python, "-c", script], {"LD_PRELOAD": preload}).alarms() == []


def test_python_can_be_skipped(bench, python):
    trace = bench.record(job(python, "ordered_by_join"), {"GPUTRACE_SKIP": "python"})
    assert "threading.Lock.acquire" not in trace.calls()
    assert not any("python" in frame for event in trace.events("--last", 50) for frame in event["stack"])


def record_embedded(bench, python, scenario):
    ask = "import sys, sysconfig; print(sys.base_prefix, *sysconfig.get_config_vars('LIBDIR', 'INSTSONAME'))"
    home, folder, name = bench.untraced([python, "-c", ask]).stdout.split()
    if ".so" not in name or not Path(folder, name).exists():
        pytest.skip("this Python has no shared library")
    return bench.record(bench.scenario("embedded", scenario, Path(folder, name)), {"PYTHONHOME": home})


def test_an_interpreter_that_is_unloaded_without_being_finalized(bench, python):
    assert record_embedded(bench, python, "unloads_without_finalizing").alarms() == []


@pytest.mark.parametrize("how", ["cancel", "exit"])
def test_a_thread_that_is_unwound_through_python_and_a_guard(bench, python, how):
    script = SCRIPTS / "unwound.py"
    trace = bench.record([python, "-B", script, bench.build / "scenarios/calling_back.so", how])
    assert trace.process.stdout == "unwound\n"
    assert "call_under_guard" in functions(*trace.events("--call", "pthread_mutex_unlock"))


def test_an_embedded_interpreter(bench, python):
    trace = record_embedded(bench, python, "embed")
    stacks = [
        [frame["function"] for frame in event["stack"]] for event in trace.events("--call", "threading.*")
    ]
    assert ["in_script", "<module>", "run_script"] in [stack[:3] for stack in stacks]


def test_an_unknown_interpreter_gets_native_stacks_and_a_line_that_says_so(bench):
    trace = bench.record(
        bench.scenario("traps", "plugins_in_turn", bench.build / "scenarios/future_python.so")
    )
    assert "run_plugin" in functions(*trace.events("--call", "pthread_spin_init"))
    assert "Blind spot: Python interpreters of a kind that is not known" in trace.text("report")


def test_a_codec_s_error_is_told_in_words(bench):
    for statement, says in [
        ("b'ok\\xff'.decode()", "invalid start byte, at position 2 as utf-8"),
        ("'a, b\\xe9'.encode('ascii')", "ordinal not in range(128), at position 4 as ascii"),
    ]:
        assert bench.record([PYTHONS[0], "-c", statement], status=1).alarm()["summary"].endswith(says)
