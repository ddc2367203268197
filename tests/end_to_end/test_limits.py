"""Exhausted limits and the host's timelines. Every limit is one that the test or its program has made."""

import contextlib
import ctypes.util
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, functions

pytestmark = pytest.mark.usefixtures("heap_sampling")

CANNOT_RUN_HERE = 77
ABRT = -signal.SIGABRT
MIB = 1 << 20


def python_job(name):
    return [sys.executable, "-B", ROOT / "tests/scenarios/python/faults.py", name]


def record(bench, command, status, env=None):
    trace = bench.record(["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *command], env, status=None)
    if trace.process.returncode == CANNOT_RUN_HERE:
        pytest.skip("needs a privilege or setting that is absent")
    assert trace.process.returncode == status, trace.process
    return trace


def check(trace, says, culprit, victim=None, kind="limit-exhausted"):
    finding = trace.alarm()
    assert (finding["kind"], finding["severity"]) == (kind, "error")
    assert says in finding["summary"]
    assert all(culprit in functions(party) for party in finding["culprits"]) and finding["culprits"]
    assert victim is None or victim in functions(*finding["victims"])
    return finding


@contextlib.contextmanager
def cgroup(controller, first_version_file, second_version_file, value):
    """A new child of this process's cgroup, as the start of a command that runs in it."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_first = controller in own
    mount = Path("/sys/fs/cgroup") / (controller if is_first else "")
    group = mount / own.get(controller, own.get("", "")).lstrip("/") / f"gputrace-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        limit = group / (first_version_file if is_first else second_version_file)
        if not limit.exists():
            pytest.skip(f"the {controller} controller is not delegated")
        limit.write_text(str(value))
        for swap in (group / "memory.swap.max", group / "memory.swappiness"):
            if swap.exists():
                swap.write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        deadline = time.monotonic() + PATIENCE
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.02)
        group.rmdir()


@pytest.mark.parametrize(
    ("scenario", "status", "says", "culprit", "victim"),
    [
        (["address_space_by_threads"], ABRT, "address space (RLIMIT_AS of", "start_prefetcher", None),
        (["address_space_by_memory"], ABRT, "address space (RLIMIT_AS of", "keep_large", "load_batch"),
        (["data_by_small_blocks"], ABRT, "RLIMIT_DATA of", "keep_small", "keep_small"),
        (["one_huge_request"], ABRT, "asked for 4 GiB at once", "load_batch", None),
        (["open_files"], 1, "RLIMIT_NOFILE of 64", "open_shard", "write_log"),
        (["open_files_inherited"], 1, "RLIMIT_NOFILE of 64", "open_shard", "write_log"),
        (["mappings"], 1, "vm.max_map_count of", "map_page", "map_page"),
        (["shared_memory", 0], -signal.SIGBUS, "/dev/shm's size of 8 MiB", "share_batch", "collate"),
        (["shared_memory", 1], 1, "/dev/shm's size of 8 MiB", "share_batch", "share_batch"),
        (
            ["shared_memory_never_unlinked"],
            -signal.SIGBUS,
            "never have been unlinked",
            "share_batch",
            "collate",
        ),
        (
            ["shared_memory_never_unlinked_beside_larger"],
            -signal.SIGBUS,
            "unlinked",
            "publish_weights",
            "stage_batch",
        ),
    ],
)
def test_the_limit_is_named_and_what_piled_up_is_blamed(bench, scenario, status, says, culprit, victim):
    trace = record(bench, bench.scenario("limits", *scenario), status)
    check(trace, says, culprit, victim)
    assert "gputrace:" not in trace.process.stderr


@pytest.mark.parametrize(("reserves", "status"), [(0, -signal.SIGBUS), (1, 1)])
@pytest.mark.parametrize(
    ("scenario", "says"),
    [
        ("shared_memory_beside_a_data_set", ": /dev/shm/data has 6 MiB."),
        ("shared_memory_after_another_job", "before the program began, such as /dev/shm/torch_"),
    ],
)
def test_files_that_fill_dev_shm_are_named_and_no_line_is_blamed(bench, scenario, says, reserves, status):
    finding = record(bench, bench.scenario("limits", scenario, reserves), status).alarm()
    assert finding["kind"] == "limit-exhausted" and says in finding["summary"]
    assert finding["culprits"] == [] and "shares_batches" in functions(*finding["victims"])


def test_files_do_not_excuse_a_request_that_could_never_fit(bench):
    trace = record(bench, bench.scenario("limits", "shared_memory_too_small_beside_a_data_set"), 1)
    check(trace, "asked for 64 MiB at once", "share_batch")


def test_what_earlier_workers_left_is_not_from_before_the_job(bench):
    trace = record(bench, bench.scenario("limits", "shared_memory_left_by_its_own_workers"), 1)
    finding = trace.alarms()[0]
    assert "never have been unlinked" in finding["summary"] and "before the program" not in finding["summary"]
    assert "publishes_a_segment" in functions(*finding["culprits"])


@pytest.mark.parametrize("gives_up_root", [0, 1])
def test_rlimit_nproc(bench, gives_up_root):
    trace = record(bench, bench.scenario("limits", "user_processes", gives_up_root), ABRT)
    check(trace, "RLIMIT_NPROC of 20", "start_prefetcher", "save_checkpoint")


def test_a_cgroup_s_pids(bench):
    with cgroup("pids", "pids.max", "pids.max", 30) as inside:
        trace = record(bench, inside + bench.scenario("limits", "many_children"), 1)
    finding = check(trace, "pids.max of 30", "start_helper", "run_evaluation")
    assert "ended and never waited for" in finding["summary"]


@pytest.mark.parametrize(
    ("scenario", "status", "says"),
    [("much_memory", -signal.SIGKILL, "was probably killed"), ("much_memory_in_worker", 1, "was killed")],
)
def test_the_oom_killer_is_recognized_without_the_monitor(bench, scenario, status, says):
    with cgroup("memory", "memory.limit_in_bytes", "memory.max", 96 * MIB) as inside:
        trace = record(
            bench, inside + bench.scenario("limits", scenario), status, {"GPUTRACE_SKIP": "monitor"}
        )
    assert "of 96 MiB" in check(trace, says, "keep_large", kind="oom-killed")["summary"]


def record_coarse_oom_kill(bench, scenario):
    with cgroup("memory", "memory.limit_in_bytes", "memory.max", 512 * MIB) as inside:
        return record(
            bench, inside + bench.scenario("limits", scenario), -signal.SIGKILL, {"GPUTRACE_HEAP": None}
        )


@pytest.mark.parametrize("scenario", ["much_memory_in_small_blocks", "much_memory_beside_a_reservation"])
def test_coarse_samples_name_the_line_behind_an_oom_kill(bench, scenario):
    check(
        record_coarse_oom_kill(bench, scenario), "killed by the OOM killer", "keep_small", kind="oom-killed"
    )


def watch_oom_kill(bench, command, heap):
    with cgroup("memory", "memory.limit_in_bytes", "memory.max", 512 * MIB) as inside:
        watched = [bench.build / "bin/gputrace", "run", "--", *inside, *command]
        return bench.record(watched, {"GPUTRACE_HEAP": heap, "LD_PRELOAD": None}, status=None).alarm()


def test_the_model_is_not_blamed_for_memory_that_was_not_sampled(bench):
    finding = watch_oom_kill(bench, bench.scenario("limits", "much_unseen_memory_beside_a_model"), None)
    assert (finding["kind"], finding["culprits"]) == ("oom-killed", [])


def test_with_no_samples_an_oom_kill_is_still_put_down_to_the_cgroup(bench):
    assert "of 512 MiB" in watch_oom_kill(bench, [sys.executable, "-c", "b'x' * 2**30"], 0)["summary"]


def test_coarse_samples_name_the_line_that_filled_the_address_space(bench):
    command = ["prlimit", f"--as={512 * MIB}", *bench.scenario("limits", "much_memory_in_small_blocks")]
    check(record(bench, command, ABRT, {"GPUTRACE_HEAP": None}), "RLIMIT_AS", "keep_small")


@pytest.mark.parametrize(
    ("ending", "status", "alarms"), [(0, 0, []), (1, 1, []), (-1, -signal.SIGFPE, ["crash"])]
)
def test_a_failure_that_was_got_over_is_a_note(bench, ending, status, alarms):
    trace = record(bench, bench.scenario("limits", "recovers", ending), status)
    assert [finding["kind"] for finding in trace.alarms()] == alarms
    (note,) = [finding for finding in trace.findings() if finding["kind"] == "limit-exhausted"]
    assert "RLIMIT_AS" in note["summary"] and "carried on" in note["summary"]


@pytest.mark.parametrize(
    ("job", "says", "culprit", "victim"),
    [
        ("small_objects_fill_memory", "RLIMIT_AS", "keep_metrics", "load_batch"),
        ("files_fill_the_table", "RLIMIT_NOFILE of 64", "open_log", "make_pipe"),
    ],
)
def test_python_s_exception_is_traced_to_the_line_that_piled_up(bench, job, says, culprit, victim):
    finding = check(record(bench, python_job(job), 1), says, culprit, victim)
    assert f" in {victim} " in finding["summary"]


def test_the_descriptors_of_one_line_are_added_up(bench):
    finding = record(bench, python_job("processes_fill_the_table"), 1).alarm()
    (culprit,) = finding["culprits"]
    assert culprit["count"] > 80 and f"had piled up {culprit['count']} descriptors" in finding["summary"]


def test_a_refusal_that_no_hook_sees_is_known_by_its_exception(bench):
    job = "files_fill_the_table_for_a_library"
    check(record(bench, python_job(job), 1), f"raised OSError in {job}", "open_log", job)


def test_a_thread_that_dies_of_a_limit_has_not_carried_on(bench):
    finding = record(bench, python_job("files_fill_the_table_for_a_thread"), 0).alarm()
    assert finding["severity"] == "warning" and "lost a thread to OSError" in finding["summary"]
    assert "open_log" in functions(*finding["culprits"]) and "make_pipe" in functions(*finding["victims"])


def test_threads_are_blamed_for_the_addresses_that_malloc_reserves_for_them(bench):
    trace = record(bench, python_job("threads_fill_the_address_space"), 1)
    check(trace, "RLIMIT_AS", "start_prefetcher")
    assert "MALLOC_ARENA_MAX" in trace.alarm()["advice"]


@pytest.mark.parametrize(
    ("job", "kind", "culprit", "says"),
    [
        ("worker_is_killed", "worker-died", "decode_huge", "SIGKILL"),
        ("mapper_is_killed", "worker-died", "decode_huge", "SIGKILL"),
        ("rank_is_killed", "worker-died", "decode_huge", "SIGKILL"),
        ("children_fail_in_turn", "uncaught-exception", "compute_loss", "ValueError"),
    ],
)
def test_a_job_that_fails_because_a_child_has(bench, job, kind, culprit, says):
    check(record(bench, python_job(job), 1), says, culprit, kind=kind)


def test_an_earlier_snapshot_does_not_hide_a_killed_worker(bench):
    trace = record(bench, python_job("worker_is_killed_after_a_pause"), 1, {"GPUTRACE_STALL": "0.3"})
    check(trace, "SIGKILL", "decode_huge", kind="worker-died")


def test_repeated_exceptions_leave_room_for_the_last(bench):
    trace = record(bench, python_job("fails_after_many_threads_have"), 1)
    assert "no checkpoint" in trace.alarm()["summary"]
    assert trace.losses() == {"exceptions": 1100 - 257}


def test_an_unrelated_exception_is_not_put_down_to_an_earlier_refusal(bench):
    assert (
        record(bench, python_job("recovers_and_fails_otherwise"), 1).alarm()["kind"] == "uncaught-exception"
    )


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit", "says"),
    [
        ("leaks_descriptors", "descriptor-leak", "open_shard", "reaches RLIMIT_NOFILE of 1000 in"),
        ("leaks_children", "process-leak", "start_helper", "100 child processes"),
        ("leaks_shared_memory", "shared-memory-leak", "leaks_shared_memory", "in 100 mappings"),
    ],
)
def test_steady_growth_on_the_host_is_a_warning(bench, scenario, kind, culprit, says):
    finding = bench.record(bench.scenario("limits", scenario)).alarm()
    assert (finding["kind"], finding["severity"]) == (kind, "warning")
    assert says in finding["summary"] and culprit in functions(*finding["culprits"])


@pytest.mark.parametrize("allocator", ["c", "jemalloc", "tcmalloc_minimal"])
@pytest.mark.parametrize(
    ("scenario", "culprit"), [("leaks_malloc", "keep_from_malloc"), ("leaks_new", "keep_small")]
)
def test_the_heap_is_sampled_in_front_of_any_allocator(bench, allocator, scenario, culprit):
    library = ctypes.util.find_library(allocator)
    if library is None:
        pytest.skip(f"lib{allocator} is not installed")
    preload = f"{bench.shim} {library if allocator != 'c' else ''}"
    trace = bench.record(bench.scenario("limits", scenario), {"LD_PRELOAD": preload})
    finding = trace.alarm()
    (blamed,) = finding["culprits"]
    assert finding["kind"] == "host-memory-leak" and culprit in functions(blamed)
    # The estimate's standard deviation is under 2 MiB.
    assert abs(blamed["bytes"] - 120 * MIB) < 16 * MIB
    site = trace.json("leaks")["sites"][0]
    assert site["seconds_to_limit"] > 0 and site["limit"]["level"] > site["bytes"]


def test_mapped_files_are_blamed_without_heap_sampling(bench):
    trace = record(bench, bench.scenario("limits", "address_space_by_files"), 1, {"GPUTRACE_HEAP": None})
    check(trace, "address space (RLIMIT_AS of", "map_shard", "map_shard")


@pytest.mark.parametrize(
    ("scenario", "status", "setting"),
    [
        ("address_space_by_memory", ABRT, "0"),
        ("address_space_by_anonymous_mappings", 1, None),
    ],
)
def test_without_heap_sampling_the_limit_is_named_and_nobody_is_blamed(bench, scenario, status, setting):
    trace = record(bench, bench.scenario("limits", scenario), status, {"GPUTRACE_HEAP": setting})
    assert trace.json("leaks")["sites"] == []
    finding = trace.alarm()
    assert "RLIMIT_AS" in finding["summary"] and "GPUTRACE_HEAP=1" in finding["advice"]
    assert finding["culprits"] == []


def test_an_allocator_ahead_of_the_shim_gives_no_false_leak(bench):
    for library in filter(None, map(ctypes.util.find_library, ["jemalloc", "tcmalloc_minimal"])):
        env = {"LD_PRELOAD": f"{library} {bench.shim}"}
        assert bench.record(bench.scenario("limits", "healthy"), env).alarms() == []
        assert bench.record(python_job("loads_and_then_trains"), env).alarms() == []


def test_python_objects_that_are_kept_are_blamed_on_their_line(bench):
    finding = bench.record(python_job("keeps_objects")).alarm()
    assert finding["kind"] == "host-memory-leak" and "keep_metrics" in functions(*finding["culprits"])


def test_loading_caches_sawtooth_and_unseen_releases_are_no_leak(bench):
    assert bench.record(bench.scenario("limits", "healthy")).findings() == []
    assert bench.record(python_job("loads_and_then_trains")).findings() == []


@pytest.mark.parametrize("job", ["keeps_an_executor_for_each_step", "keeps_a_pool_for_each_step"])
def test_pools_that_only_the_exit_ends_are_a_leak(bench, job):
    finding = bench.record(python_job(job)).alarm()
    assert finding["kind"] == "thread-leak" and job in functions(*finding["culprits"])
    assert "all still running" in finding["summary"]


@pytest.mark.parametrize(
    "job",
    [
        "closes_an_executor_for_each_step",
        "starts_one_pool_slowly",
        "grows_one_executor",
        "is_killed_while_an_executor_grows",
        "opens_shards_as_needed",
    ],
)
def test_growth_towards_a_bound_is_no_leak(bench, job):
    assert bench.record(python_job(job)).alarms() == []


def test_results_that_pile_up_are_blamed_on_their_pool(bench):
    finding = bench.record(python_job("falls_behind_its_pool")).alarm()
    assert "falls_behind_its_pool" in functions(*finding["culprits"]) and "imap" in finding["advice"]


def test_a_storm_of_refusals_is_thinned_out_and_keeps_its_first(bench):
    trace = record(bench, bench.scenario("limits", "refused_again_and_again"), 1)
    finding = trace.alarm()
    assert finding["kind"] == "limit-exhausted"
    assert "ask_first" in functions(*finding["culprits"], *finding["victims"])
    assert trace.losses()["faults"] > 0


def test_the_fatal_refusal_is_told_from_a_storm_that_was_got_over(bench):
    scenario = bench.scenario("limits", "makes_do_until_another_call_is_refused")
    finding = record(bench, scenario, -signal.SIGSEGV).alarm()
    assert finding["kind"] == "limit-exhausted" and "use_unchecked" in finding["summary"]
    assert "ask_in_vain" not in functions(*finding["culprits"], *finding["victims"])


def test_the_fatal_refusal_outlasts_the_storms_before_and_after_it(bench):
    finding = record(bench, python_job("is_refused_between_two_storms"), 1).alarm()
    assert "load_batch" in finding["summary"] and "ask_in_vain" not in finding["summary"]


def test_the_fatal_refusal_is_told_by_its_line(bench):
    summary = record(bench, python_job("does_without_a_cache"), 1).alarm()["summary"]
    assert "of 4 MiB in does_without_a_cache" in summary and "8 GiB" not in summary


def test_a_worker_s_limit_is_told_with_its_own_exception(bench):
    script = """
import multiprocessing, os, resource
def open_shards():
    resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
    return [os.open("/dev/null", os.O_RDONLY) for _ in range(99)]
multiprocessing.get_context("fork").Pool(1).apply(open_shards)
"""
    summary = bench.record([sys.executable, "-c", script], status=1).alarm()["summary"]
    assert "It raised OSError in" in summary and summary.endswith("which its parent passed on.")
