"""Crashes, seen with LD_PRELOAD alone, and the program's own handlers."""

import resource
import shutil
import signal
import sys

import pytest
from harness import ROOT, functions

pytestmark = pytest.mark.usefixtures("heap_sampling")

SEGV, ABRT = -signal.SIGSEGV, -signal.SIGABRT


@pytest.fixture(autouse=True)
def _no_core_dumps():
    before = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_CORE, before)


def python_job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/faults.py", name]


@pytest.mark.parametrize(
    ("scenario", "status", "culprit", "says"),
    [
        ("null_pointer", SEGV, "write_through_null", "a null pointer (address 0x10)"),
        ("read_only", SEGV, "read_only", "scenarios/crashes (r--p)"),
        ("unmapped", SEGV, "touch_page", "0x1234000000, where nothing is mapped"),
        ("bad_call", SEGV, "bad_call", "a call through a bad pointer to 0x0"),
        ("bad_mutex", SEGV, "bad_mutex", "a null pointer"),
        ("truncated_file", -signal.SIGBUS, "touch_page", "/shard (-w-s), which its file does not back"),
        ("division", -signal.SIGFPE, "division", "division by zero"),
        ("illegal", -signal.SIGILL, "illegal", "an illegal instruction"),
        ("assertion", ABRT, "assertion", "zero == 1"),
        ("double_free", ABRT, "double_free", "double free"),
        ("uncaught", ABRT, "uncaught", "std::terminate, for an uncaught std::out_of_range: no such shard"),
        ("joinable", ABRT, "joinable", "std::terminate, for a std::thread that was destroyed or overwritten"),
        ("throws_past_a_thread", ABRT, "throws_past_a_thread", "still joinable when an exception unwound"),
        ("pure_virtual", ABRT, "pure_virtual", "a pure virtual method was called"),
        ("overflow", SEGV, "recurse", "a stack overflow"),
        ("overflow_in_thread", SEGV, "recurse", "a stack overflow"),
        ("at_exit", SEGV, "write_through_null", "while running the exit handlers"),
        ("during_exit", SEGV, "write_through_null", "was running the exit handlers"),
        ("out_of_descriptors", SEGV, "read_only", "scenarios/crashes (r--p)"),
        ("survives_then_crashes", ABRT, "assertion", "zero == 1"),
    ],
)
def test_a_crash_is_explained(bench, scenario, status, culprit, says):
    finding = bench.record(bench.scenario("crashes", scenario), {"GPUTRACE_SKIP": "monitor"}, status).alarm()
    assert (finding["kind"], finding["severity"]) == ("crash", "error")
    assert says in finding["summary"] and signal.Signals(-status).name in finding["summary"]
    assert culprit in functions(finding["culprits"][0])


@pytest.mark.parametrize(
    ("program", "scenario", "thrower"),
    [
        ("rethrows", "rethrown", "read_label"),
        ("rethrows", "rethrown_by_future", "read_label"),
        ("rethrows", "rethrown_after_many_that_are_kept", "read_label"),
        ("rethrows", "rethrown_in_the_memory_of_256_before", "read_label"),
        ("rethrows", "rethrown_in_the_memory_of_512_before", "read_label"),
        ("crashes", "throws_past_a_thread", "uncaught"),
        ("crashes", "uncaught", None),  # its stack shows the throw
        ("rethrows", "rethrown_past_a_thread", None),  # which exception is on its way cannot be read
        ("rethrows", "breaks_a_promise_on_the_way", None),
        ("rethrows", "forgets_a_thread_in_a_handler", None),
    ],
)
def test_an_exception_is_traced_to_its_first_throw(bench, program, scenario, thrower):
    finding = bench.record(bench.scenario(program, scenario), status=ABRT).alarm()
    assert ("It was thrown in" in finding["summary"]) == (thrower is not None)
    assert len(finding["culprits"]) == 1 + (thrower is not None)
    assert (thrower or scenario) in functions(finding["culprits"][0])
    assert "skip_bad_label" not in functions(*finding["culprits"])


@pytest.mark.parametrize(
    ("scenario", "call", "culprits"),
    [
        ("after_munmap", "munmap", ["evict_shard", "map_shard"]),
        ("after_munmap_and_more_recording", "munmap", ["evict_shard", "map_shard"]),
        ("after_mremap", "mremap", ["after_mremap"]),
        ("after_shmdt", "shmdt", ["after_shmdt"]),
        ("after_free", "free", ["drop_batch"]),
        ("after_realloc", "realloc", ["after_realloc"]),
    ],
)
@pytest.mark.parametrize("heap", [None, 1])
def test_a_stale_pointer_is_traced_to_the_call_that_took_its_memory(bench, scenario, call, culprits, heap):
    finding = bench.record(bench.scenario("crashes", scenario), {"GPUTRACE_HEAP": heap}, SEGV).alarm()
    assert f"earlier, with {call}" in finding["summary"] and culprits[0] in finding["summary"]
    blamed = [culprit["stack"][0]["function"] for culprit in finding["culprits"]]
    assert blamed[: len(culprits) + 1] == ["touch_page", *culprits]


def test_an_overflow_shows_where_the_recursion_began(bench):
    _, start = bench.record(bench.scenario("crashes", "overflow"), status=SEGV).alarm()["culprits"]
    assert [frame["function"] for frame in start["stack"][:3]] == ["recurse", "overflow", "main"]


@pytest.mark.parametrize(
    "scenario", ["overruns_a_block", "null_after_munmap_of_null", "after_a_failed_munmap"]
)
def test_a_release_of_other_memory_is_not_blamed(bench, scenario):
    finding = bench.record(bench.scenario("crashes", scenario), status=SEGV).alarm()
    assert len(finding["culprits"]) == 1 and "use after" not in finding["summary"]


@pytest.mark.parametrize("use", [[], ["called before"]])
def test_a_call_into_a_closed_library_names_it_and_the_closing(bench, use):
    plugin = bench.build / "scenarios/first_plugin.so"
    finding = bench.record(bench.scenario("crashes", "after_dlclose", plugin, *use), status=SEGV).alarm()
    assert "in first_plugin.so, which after_dlclose" in finding["summary"]
    assert [culprit["stack"][0]["function"] for culprit in finding["culprits"]] == ["after_dlclose"] * 2


def test_a_closed_segment_is_traced_to_its_python_lines(bench):
    _, closer, mapper = bench.record(python_job("reads_a_closed_segment"), status=SEGV).alarm()["culprits"]
    assert "close_batch" in functions(closer) and "attach_batch" in functions(mapper)


def test_the_stack_begins_at_the_fault_and_the_last_calls_are_named(bench):
    (culprit,) = bench.record(bench.scenario("crashes", "null_pointer"), status=SEGV).alarm()["culprits"]
    assert [frame["function"] for frame in culprit["stack"][:2]] == ["write_through_null", "null_pointer"]
    assert culprit["role"].endswith("pthread_mutex_lock, pthread_mutex_unlock")


@pytest.mark.parametrize(
    ("scenario", "status", "name"),
    [
        ("handler_kills", SEGV, "SIGSEGV"),
        ("handler_returns", SEGV, "SIGSEGV"),
        ("handler_raises", SEGV, "SIGSEGV"),
        ("handler_aborts", ABRT, "SIGSEGV"),
        ("handler_exits", 3, "SIGSEGV"),
        ("abort_handler_returns", ABRT, "SIGABRT"),
    ],
)
def test_the_program_s_handler_runs_and_the_first_fault_is_reported(bench, scenario, status, name):
    command = bench.scenario("crashes", scenario)
    assert bench.untraced(command).returncode == status
    trace = bench.record(command, status=status)
    assert trace.process.stdout == "handled\n"
    finding = trace.alarm()
    assert name in finding["summary"]
    if name == "SIGSEGV":
        assert "address 0x10" in finding["summary"]
        assert finding["culprits"][0]["stack"][0]["function"] == "write_through_null"


def test_a_fault_that_is_survived_is_no_finding(bench):
    assert bench.record(bench.scenario("crashes", "survives")).findings() == []
    assert bench.record_until_ready(bench.scenario("crashes", "survives", "waits")).alarms() == []


def test_the_program_sees_only_its_own_handlers_and_signal_stack(bench):
    command = bench.scenario("crashes", "inspects")
    assert bench.record(command).process.stdout == bench.untraced(command).stdout


@pytest.mark.parametrize(("status", "severity"), [(1, "error"), (0, "warning")])
def test_a_child_s_crash_counts(bench, status, severity):
    finding = bench.record(bench.scenario("crashes", "in_worker", status), status=status).alarm()
    assert (finding["kind"], finding["severity"]) == ("crash", severity)
    assert "write_through_null" in functions(*finding["culprits"])


def test_a_crash_that_the_job_outlived_does_not_hide_what_ended_it(bench):
    alarms = bench.record(python_job("worker_crashes_and_is_replaced"), status=1).alarms()
    assert [alarm["kind"] for alarm in alarms] == ["crash", "uncaught-exception"]


def test_signals_can_be_skipped(bench):
    trace = bench.record(bench.scenario("crashes", "in_worker", 1), {"GPUTRACE_SKIP": "signals"}, 1)
    assert trace.alarm()["culprits"] == []


def test_the_cuda_call_in_flight_is_named(bench):
    finding = bench.record(bench.scenario("crashes", "in_cuda_call"), status=SEGV).alarm()
    assert "inside cudaMemcpy" in finding["summary"]


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_a_core_dump_shows_the_fault_itself(bench):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))
    command = bench.scenario("crashes", "null_pointer")
    bench.record(command, status=SEGV)
    cores = list(bench.folder.glob("core*"))
    if not cores:
        pytest.skip("core dumps do not go to the working directory")
    asks = ["-ex", "frame 0", "-ex", "print $_siginfo._sifields._sigfault.si_addr"]
    shown = bench.untraced(["gdb", "-nx", "-batch", "--readnever", *asks, command[0], cores[0]]).stdout
    assert "write_through_null" in shown and "0x10" in shown.splitlines()[-1]


@pytest.mark.parametrize(
    ("job", "status", "culprit", "says"),
    [
        ("segfault", SEGV, "read_bad_pointer", "address 0x10"),
        ("segfault_with_faulthandler", SEGV, "read_bad_pointer", "address 0x10"),
        ("segfault_in_worker", 1, "read_bad_pointer", "address 0x10"),
        ("segfault_at_shutdown", SEGV, "__del__", "while Python was shutting down"),
        ("ends_while_a_daemon_reads", ABRT, "read_command", "could not get the lock of a stream"),
    ],
)
def test_a_crash_has_its_python_frames(bench, job, status, culprit, says):
    trace = bench.record(python_job(job), status=status)
    finding = trace.alarm()
    assert says in finding["summary"]
    assert any(name.endswith(culprit) for name in functions(*finding["culprits"]) if name)
    assert len(finding["culprits"]) == (2 if "daemon" in job else 1)
    assert ("Fatal Python error: Segmentation fault" in trace.process.stderr) == ("faulthandler" in job)


@pytest.mark.parametrize(
    ("scenario", "status", "says"),
    [
        (["aborts_on_a_small_stack"], ABRT, "SIGSEGV"),
        (["watchdog_aborts_on_a_small_stack"], ABRT, "SIGABRT"),
        (["raises_again_and_exits", 15], 70, "SIGSEGV"),
        (["raises_again_and_exits", 64], 70, "SIGSEGV"),
        (["crashes_after_racing_to_set_a_handler"], SEGV, "SIGSEGV"),
    ],
)
def test_an_unusual_handler_ends_as_it_would_have_and_is_reported(bench, scenario, status, says):
    command = bench.scenario("handlers", *scenario)
    assert bench.untraced(command).returncode == status
    finding = bench.record(command, status=status).alarm()
    assert says in finding["summary"]
    assert scenario[0] in functions(*finding["culprits"])


def test_workers_that_crash_at_one_line_are_one_finding(bench):
    script = """
import ctypes, os
def decode(read): read(0)
for read in ctypes.string_at, ctypes.wstring_at:
    os.wait() if os.fork() else decode(read)
"""
    (culprit,) = bench.record([sys.executable, "-c", script]).alarm()["culprits"]
    assert "decode" in functions(culprit) and culprit["role"] == "crashed here"


def test_workers_that_meet_different_signals_at_one_line_are_told_apart(bench):
    script = """
import os, signal
def decode(number): signal.raise_signal(number)
for number in signal.SIGBUS, signal.SIGILL, signal.SIGBUS:
    os.wait() if os.fork() else decode(number)
"""
    bus, illegal = bench.record([sys.executable, "-c", script]).alarms()
    assert "SIGBUS" in bus["summary"] and "SIGILL" in illegal["summary"]


def test_a_fault_in_generated_code_is_called_that(bench):
    script = """
import ctypes, mmap
page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
page.write(bytes([0x48, 0x8B, 0x07, 0xC3]))  # mov (%rdi), %rax; ret
kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
kernel(1 << 40)
"""
    assert "JIT compiler" in bench.record([sys.executable, "-c", script], status=None).alarm()["advice"]


def test_workers_that_fail_different_assertions_at_one_line_are_told_apart(bench):
    script = """
import ctypes, os
def decode(what): getattr(ctypes.CDLL(None), "__assert_fail")(what, b"codec.c", 7, b"parse")
for what in b"bad header in shard 1", b"singular", b"bad header in shard 2":
    os.wait() if os.fork() else decode(what)
"""
    header, singular = bench.record([sys.executable, "-c", script]).alarms()
    assert "bad header" in header["summary"] and "singular" in singular["summary"]
