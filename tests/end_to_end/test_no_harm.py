"""The traced program behaves as it does untraced, also when the recorder cannot work."""

import contextlib
import os
import re
import resource
import shutil
import sqlite3
import subprocess
import sys

import pytest
from harness import ROOT, functions

pytestmark = pytest.mark.usefixtures("heap_sampling")


@pytest.mark.parametrize(
    "scenario",
    [
        "errno_and_dlerror",
        "nothing_extra_to_see",
        "closes_everything_and_moves",
        "cancellation",
        "sem_post_in_handler",
        "fork_in_handler",
        "smallest_stacks",
        "late_calls",
        "thread_frees_its_handle",
        "reuses_descriptors",
        "leaves_dev_shm_alone",
        "checked_and_robust_mutexes",
        "first_calls_during_dlopen",
        "fiber_beside_a_mapping",
        "fiber_below_a_thread_is_unmapped",
        "asynchronous_cancellation",
        "maps_a_free_range_in_halves",
        "attaches_a_segment_twice_in_a_row",
        "locks_its_future_memory",
        "handler_unmaps_on_a_new_thread",
        "handler_posts_on_a_new_thread",
        "many_threads_in_little_address_space",
    ],
)
@pytest.mark.parametrize("heap", [None, 1])
def test_same_as_untraced(bench, scenario, heap):
    command = bench.scenario("traps", scenario, bench.build / "scenarios/slow_constructor.so")
    untraced = bench.untraced(command)
    trace = bench.record(command, env={"GPUTRACE_HEAP": heap})
    assert (untraced.returncode, untraced.stdout, untraced.stderr) == (0, trace.process.stdout, "")
    assert trace.process.stderr == ""
    assert trace.alarms() == []


@pytest.mark.parametrize(
    "scenario",
    [
        "timer_during_a_survived_abort",
        "restores_a_hidden_handler",
        "hides_a_handler_after_forking_during_a_change",
        "hides_a_handler_after_jumping_out_of_a_change",
        "threads_swap_handlers",
        "vfork_in_a_handler_during_fork",
        "fork_in_a_handler_during_realloc",
        "locks_in_a_sandbox",
        "refused_in_a_sandbox",
        "starts_where_memory_may_not_be_locked",
        "allocates_in_a_strict_sandbox",
        "locks_without_the_cycle_counter",
    ],
)
def test_unusual_handlers_and_sandboxes(bench, scenario):
    command = bench.scenario("handlers", scenario)
    assert bench.untraced(command).returncode == 0
    trace = bench.record(command)
    assert trace.process.stderr == "" and trace.alarms() == []


@pytest.mark.parametrize("senders", [1, 2, 3])
def test_a_pending_fault_neither_comes_early_nor_makes_the_recorder_s_own_fatal(bench, senders):
    command = bench.scenario("handlers", "survives_an_abort_with_faults_pending", senders)
    assert bench.untraced(command).returncode == 0
    assert bench.record(command).process.stderr == ""


def test_a_sandbox_that_answers_the_recorder_s_calls_in_a_handler(bench):
    trace = bench.record(bench.scenario("handlers", "answers_system_calls_in_a_handler"))
    assert trace.losses()["file_space"] > 0


def test_a_grandchild_forked_in_a_handler_leaves_its_parent_s_trace_alone(bench):
    trace = bench.record(
        bench.scenario("handlers", "fork_in_a_handler_as_a_child_starts"), {"GPUTRACE_SKIP": "monitor"}
    )
    trace.text("export", "--format", "sqlite", "-o", bench.folder / "trace.sqlite")
    with contextlib.closing(sqlite3.connect(bench.folder / "trace.sqlite")) as database:
        threads = database.execute(
            "SELECT pid, tid FROM threads JOIN processes ON processes.id = process"
        ).fetchall()
    assert len(threads) >= 3 and all(pid == tid for pid, tid in threads)


def test_a_child_forked_in_a_handler_leaves_its_parent_s_trace_alone(bench):
    trace = bench.record(bench.scenario("handlers", "fork_in_a_handler_as_the_trace_grows"))
    assert len(trace.events("--call", "pthread_mutex_lock")) == 1000 and trace.process.stderr == ""


@pytest.mark.parametrize(
    ("scenario", "count", "plugin"),
    [("forks_during_dlopen", 200, "first_plugin"), ("searches_during_failing_dlopen", 5000, "unloadable")],
)
def test_beside_a_busy_loader(bench, scenario, count, plugin):
    trace = bench.record(bench.scenario("many", scenario, count, bench.build / f"scenarios/{plugin}.so"))
    assert trace.process.stderr == "" and trace.alarms() == []


def test_callers_of_old_symbol_versions(bench):
    calls = bench.record(bench.scenario("traps", "old_symbol_versions")).calls()
    assert calls["sem_post"]["count"] == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_a_program_that_changes_its_user(bench):
    trace = bench.record(bench.scenario("traps", "changes_user"))
    assert trace.process.stdout == "done\n" and len(trace.process.stderr.splitlines()) <= 2
    assert trace.alarms() == []


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
@pytest.mark.parametrize("preload", ["{0}:{1}", "{1}:{0}"])
def test_beside_an_allocator_that_locks(bench, preload, allocator):
    if bench.untraced(["true"], {"LD_PRELOAD": allocator}).stderr:
        pytest.skip(f"{allocator} is not installed")
    command = bench.scenario("traps", "allocates_in_threads_and_forks")
    trace = bench.record(command, {"LD_PRELOAD": preload.format(bench.shim, allocator)})
    assert trace.process.stderr == ""
    assert trace.calls()["fork"]["count"] == 4
    assert trace.alarms() == []


SANITIZED = """
#include <pthread.h>
#include <stdlib.h>
static void* work(void* block) { free(block); return 0; }
int main(void) {
    pthread_t thread;
    return pthread_create(&thread, 0, work, malloc(1 << 20)) || pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize("flags", ["address", "address -static-libasan", "thread"])
def test_a_program_built_with_a_sanitizer(bench, flags):
    (bench.folder / "program.c").write_text(SANITIZED)
    bench.untraced(["gcc", "-pthread", *f"-fsanitize={flags}".split(), "program.c", "-o", "program"])
    # Their fixed addresses clash with the wider randomization of recent kernels.
    command = ["setarch", "-R", "./program"]
    if bench.untraced(command).returncode != 0:
        pytest.skip("this sanitizer does not work here")
    trace = bench.record(command)
    assert trace.process.stderr == "" and trace.alarms() == []


def test_the_shim_has_its_own_string_functions(bench):
    imports = subprocess.check_output(["nm", "-D", "-u", bench.shim], text=True)
    assert re.findall(r" ((?:str|stp|mem|bcmp|bzero)\w*)", imports) == []


def test_beside_the_malloc_debugger(bench):
    env = {"LD_PRELOAD": f"{bench.shim}:libc_malloc_debug.so.0", "MALLOC_CHECK_": 3}
    assert bench.record(bench.scenario("traps", "works_with_children"), env).process.stdout == "done\n"


def test_recording_goes_on_after_a_handler_jumps_out_of_a_hook(bench):
    trace = bench.record(bench.scenario("traps", "longjmp_from_handler"))
    assert "after_the_jumps" in functions(*trace.events("--last", 1))


def test_a_child_made_without_libc_gets_its_own_file(bench):
    trace = bench.record(bench.scenario("traps", "raw_fork"))
    parent, child = trace.json("report")["run"]["processes"]
    assert [event["pid"] for event in trace.events("--call", "sem_init")] == [child["pid"]] != [parent["pid"]]


def test_the_shim_needs_only_glibc_2_28_and_exports_only_hooks(bench):
    headers = subprocess.check_output(["objdump", "-p", bench.shim], text=True)
    assert set(re.findall(r"NEEDED\s+(\S+)", headers)) <= {
        "libc.so.6",
        "libpthread.so.0",
        "ld-linux-x86-64.so.2",
    }
    symbols = subprocess.check_output(["objdump", "-T", bench.shim], text=True).splitlines()
    imported = [
        int(minor) for line in symbols if "*UND*" in line for minor in re.findall(r"GLIBC_2\.(\d+)", line)
    ]
    assert imported and max(imported) <= 28
    exported = [line.split()[-1] for line in symbols if " .text" in line]
    assert "pthread_mutex_lock" in exported
    assert [name for name in exported if "gputrace" in name or name.startswith(("_ZS", "_Unwind"))] == []


def test_the_shim_has_no_globals_that_are_initialized_after_early_calls(bench):
    assert "_GLOBAL__sub_I" not in subprocess.check_output(["nm", bench.shim], text=True)


def one_complaint(process):
    (line,) = process.stderr.splitlines()
    assert process.stdout == "done\n" and line.startswith("gputrace: ")
    return line


@pytest.mark.parametrize(
    ("folder", "cause"), [("/proc/nowhere/trace", "No such file"), ("file/x", "Not a dir")]
)
def test_a_folder_that_cannot_be_made(bench, folder, cause):
    (bench.folder / "file").touch()
    trace = bench.record(bench.scenario("traps", "works_with_children"), {"GPUTRACE_DIR": folder})
    assert folder in one_complaint(trace.process) and cause in trace.process.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RING", "lots"),
        ("RING", "0"),
        ("STALL", "-1"),
        ("SKIP", "locks,gpu"),
        ("EVENTS", "\x1b"),
        ("HEAP", "yes"),
        ("COPY", "often"),
        ("LOCAL", "scratch"),
        ("MAX_SIZE", "4K"),
        ("MAX_SIZE", "1.5G"),
        ("MAX_SIZE", "99999999999T"),
    ],
)
def test_a_malformed_variable(bench, name, value):
    trace = bench.record(bench.scenario("traps", "works_with_children"), {f"GPUTRACE_{name}": value})
    assert f"GPUTRACE_{name}=" in one_complaint(trace.process) and "\x1b" not in trace.process.stderr
    assert trace.calls()["fork"]["count"] == 3


@pytest.mark.parametrize("pages", [0, 1, 3, 6, 20])
def test_a_limit_on_file_size(bench, pages):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (pages * 4096, pages * 4096))

    trace = bench.record(bench.scenario("traps", "works_with_children"), preexec_fn=limit)
    assert "File too large" in one_complaint(trace.process)
    if pages > 0:
        assert trace.losses()["file_space"] > 0 and trace.alarms() == []


@pytest.mark.parametrize("size", ["4k", "40k", "400k"])
def test_a_full_disk(bench, size):
    private = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if bench.untraced([*private, "mount", "-t", "tmpfs", "none", bench.folder]).returncode != 0:
        pytest.skip("no permission to mount a small file system")
    script = f'mkdir small && mount -t tmpfs -o size={size} none small && LD_PRELOAD="$0" exec "$@"'
    command = [*private, "sh", "-c", script, bench.shim, *bench.scenario("traps", "works_with_children")]
    process = bench.untraced(command, {"GPUTRACE_DIR": "small/trace"})
    assert process.returncode == 0 and "No space left on device" in one_complaint(process)


def test_no_descriptor_to_grow_the_file_with(bench):
    trace = bench.record(bench.scenario("traps", "no_descriptors_left"))
    assert trace.process.stderr == "" and trace.losses() == {}
    assert trace.calls()["pthread_mutex_lock"]["count"] == 2000


def test_a_trace_deleted_during_the_run(bench):
    trace, env = bench.new_trace()
    program = bench.start(bench.scenario("traps", "works_when_told"), env, stdin=subprocess.PIPE)
    bench.await_line(program)
    shutil.rmtree(trace.path)
    _, stderr = program.communicate("\n")
    assert program.returncode == 0 and len(stderr.splitlines()) == 1


def test_a_complaint_to_a_closed_pipe_raises_no_signal(bench):
    reader, writer = os.pipe()
    os.close(reader)
    trace = bench.record(
        bench.scenario("traps", "works_with_children"), {"GPUTRACE_RING": "x"}, stderr=writer
    )
    os.close(writer)
    assert trace.process.stdout == "done\n"


@pytest.mark.parametrize("depth", [400, 4000])
def test_greenlets_with_deep_stacks(bench, depth):
    command = [sys.executable, "-B", ROOT / "tests/scenarios/python/switches.py", str(depth), "1"]
    assert bench.record(command, {"MALLOC_MMAP_THRESHOLD_": 16384}).findings() == []


def test_many_greenlets_with_sampled_stacks(bench):
    command = [sys.executable, "-B", ROOT / "tests/scenarios/python/switches.py", "20", "1000"]
    assert bench.record(command, {"GPUTRACE_HEAP": 1}).alarms() == []
