"""Hangs that only the monitor can explain, killed with SIGKILL."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import watched
from harness import PYTHONS, WITH_GIL, functions
from watched import check, python_job, record_stall


@pytest.mark.parametrize(
    ("scenario", "kind", "culprits", "says"),
    [
        ("signal_in_the_gap", "lost-wakeup", ["signal_without_mutex"], "without the mutex"),
        ("signal_too_early", "lost-wakeup", ["signal_without_mutex"], "before the wait began"),
        ("producer_left", "signaller-gone", ["produce_and_leave"], "has ended"),
        ("barrier_short_of_one", "standstill", ["meet"], "barrier"),
        ("barrier_member_returns", "signaller-gone", ["run_short_shard"], "used to come to it"),
        ("barrier_is_made_anew", "standstill", ["meet"], "barrier"),
        ("signal_too_early_beside_idler", "lost-wakeup", ["signal_without_mutex"], "before the wait began"),
        ("task_awaits_subtask", "standstill", ["await_subtask"], "waits for a future"),
        ("latch_short_of_one", "standstill", ["latch_short_of_one"], "nobody is left to signal"),
        (
            "condition_under_outer_lock",
            "deadlock",
            ["condition_under_outer_lock", "announce_under"],
            "holding mutex",
        ),
        ("exit_joins_service", "exit-blocked", ["wait_for_orders", "start_service"], "cannot exit"),
        ("holder_returns", "lock-leaked", ["update_metrics", "train_slowly"], "has gone on to train_slowly"),
        ("semaphore_holder_exits_beside_heartbeat", "lock-holder-exited", ["take_item"], "exited"),
        ("static_initializer", "deadlock", ["register_kernels", "static_initializer"], "static variable"),
        ("once_initializer", "deadlock", ["register_kernels", "once_initializer"], "pthread_once"),
        ("crossed_initializers", "deadlock", ["initialize_allocator", "initialize_context"], "pthread_once"),
        ("initializer_needs_itself", "self-deadlock", ["initialize_runtime"], "pthread_once"),
        ("stream_lock", "deadlock", ["log_under_stream_lock", "print_progress"], "private lock of libc's"),
        ("handler_comes_back_into_libc", "self-deadlock", ["format_time"], "private lock of libc's"),
        ("loader_lock", "deadlock", ["scan_library", "load_backend"], "dynamic loader's lock"),
        (
            "fork_in_static_initializer",
            "lock-inherited-across-fork",
            ["start_worker", "register_kernels"],
            "fork",
        ),
        ("fork_after_pool", "threads-lost-in-fork", ["start_pool", "start_worker"], "fork"),
        ("full_pipe", "pipe-deadlock", ["wait_without_reading", "write_warnings"], "full"),
        ("own_end_left_open", "pipe-kept-open", ["read_to_the_end"], "its own process"),
        ("child_leaves_its_own_end_open", "pipe-kept-open", ["read_to_the_end"], "its own process"),
        ("sibling_keeps_the_input_open", "pipe-kept-open", ["idle_helper"], "inherited"),
        ("inherited_file_lock", "file-lock-kept", ["idle_helper"], "inherited the descriptor"),
        ("stopped_child", "stopped", ["stopped_child"], "stopped"),
        ("spins", "spin", ["spin_on_flag"], "`while (!is_ready)`"),
        ("yields", "spin", ["spin_and_count"], "spinning"),
        ("polls", "poll", ["poll_for_file"], "never.done"),
        ("retries", "spin", ["keep_trying"], "pthread_mutex_trylock"),
        ("polls_beside_idler", "poll", ["poll_for_file"], "never.done"),
        ("polls_beside_heartbeat", "poll", ["poll_for_file"], "never.done"),
        ("retries_with_timeout", "poll", ["keep_trying_patiently"], "retrying pthread_mutex_clocklock"),
        ("retries_an_ended_thread_s_lock", "lock-holder-exited", ["end_with_the_lock"], "keeps trying"),
        ("child_retries_an_inherited_lock", "lock-inherited-across-fork", ["sleep_with_the_lock"], "trying"),
        ("callback_needs_lock", "deadlock", ["release_buffer", "drain_stream"], "host callback"),
    ],
)
def test_native_hang(bench, scenario, kind, culprits, says):
    command = bench.scenario("stalls", scenario, bench.build / "scenarios/first_plugin.so")
    check(record_stall(bench, command), kind, culprits, says)


@pytest.mark.parametrize(
    ("scenario", "culprit", "says"),
    [
        ("once_initializer", "register_kernels", "pthread_once"),
        ("crossed_initializers", "initialize_allocator", "pthread_once"),
        ("handler_comes_back_into_libc", "format_time", "private lock of libc's"),
    ],
)
def test_without_libc_s_debug_information(bench, scenario, culprit, says):
    """It is found by build id, so a copy with another has none."""
    libc = Path(re.search(r"/\S*/libc[-.]\S*", Path("/proc/self/maps").read_text())[0])
    notes = subprocess.check_output(["readelf", "-n", libc], text=True)
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
    (bench.folder / "libc.so.6").write_bytes(libc.read_bytes().replace(build_id, build_id[::-1]))
    trace = record_stall(bench, bench.scenario("stalls", scenario), {"LD_LIBRARY_PATH": bench.folder})
    finding = trace.alarm()
    assert says in finding["summary"] and culprit in functions(*finding["culprits"])


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    ("job", "kind", "culprits", "says"),
    [
        ("pool_loses_task", "worker-died", ["decode"], "SIGKILL"),
        ("pool_loses_task", "worker-died", ["decode"], "multiprocessing.Pool.map"),
        ("worker_raises", "worker-died", ["produce_until_error"], "corrupt record"),
        ("producer_raises", "signaller-gone", ["produce_until_error"], "used to signal"),
        ("producer_raises_beside_heartbeat", "signaller-gone", ["produce_until_error"], "ValueError"),
        ("producer_raises_while_polled", "signaller-gone", ["produce_until_error"], "ValueError"),
        ("producer_returns", "signaller-gone", ["produce_without_sentinel"], "has ended"),
        ("task_never_done", "standstill", ["task_never_done"], "queue.Queue.join"),
        ("barrier_short_of_one", "standstill", ["barrier_short_of_one"], "threading.Barrier.wait"),
        ("producer_raises_beside_sleeper", "signaller-gone", ["produce_until_error"], "ValueError"),
        ("worker_returns", "signaller-gone", ["produce_without_sentinel"], "has ended"),
        ("forks_during_import", "lock-inherited-across-fork", ["preload_backend"], "import lock"),
        ("reads_holding_the_gil", "pipe-deadlock", ["reads_holding_the_gil", "feed"], "the GIL"),
        ("sleeper_on_event_is_terminated", "worker-died", ["sleeper_on_event_is_terminated"], "Event.set"),
        ("result_under_lock", "deadlock", ["result_under_lock", "write_shard"], "waits for that lock"),
        ("put_under_lock", "deadlock", ["put_under_lock", "write_shard"], "queue.Queue.put, holding"),
        (
            "crosses_file_locks",
            "file-lock-kept",
            ["crosses_file_locks", "merge_index"],
            "Deadlock over file locks",
        ),
        ("start_logger", "exit-blocked", ["consume", "start_logger"], "cannot exit"),
        ("start_logger_beside_heartbeat", "exit-blocked", ["consume", "start_logger"], "queue.Queue.get"),
        ("start_heartbeat", "exit-blocked", ["beat", "start_heartbeat"], "endless loop"),
        ("start_slow_heartbeat", "exit-blocked", ["beat_slowly", "start_slow_heartbeat"], "endless loop"),
        ("start_patient_logger", "exit-blocked", ["consume_very_patiently"], "queue.Queue.get"),
        ("start_watcher_and_train", "exit-blocked", ["watch_load"], "endless loop"),
        ("holder_returns", "lock-leaked", ["update_metrics"], "has gone on to leak_then_poll"),
        ("holder_returns_and_works_on", "lock-leaked", ["update_metrics"], "That function has returned"),
        ("holder_is_back_in_its_pool", "lock-leaked", ["begin"], "is idle"),
        ("holder_exits_beside_heartbeat", "lock-holder-exited", ["begin"], "exited"),
        ("holder_exits_beside_work", "lock-holder-exited", ["update_metrics"], "exited"),
        ("leaks_to_itself_beside_heartbeat", "self-deadlock", ["update_metrics"], "already took"),
        ("producer_returns_beside_heartbeat", "signaller-gone", ["produce_without_sentinel"], "has ended"),
        (
            "consumer_raises_beside_sleeper_of_its_line",
            "signaller-gone",
            ["consume_until_error"],
            "Queue.put",
        ),
        ("coroutine_blocks_its_producer", "event-loop-blocked", ["consume_in_loop"], "queue.Queue.get"),
        ("join_before_get", "pipe-deadlock", ["join_before_get"], "its reader does not read: main thread"),
        ("exit_with_a_full_queue", "pipe-deadlock", ["put_large_result"], "full"),
        ("poll_child_with_full_pipe", "pipe-deadlock", ["poll_child_with_full_pipe"], "full"),
        ("daemon_keeps_output", "pipe-kept-open", [], "inherited"),
        ("sentinel_forgotten", "pipe-deadlock", ["sentinel_forgotten", "consume"], "Queue.get"),
        ("executor_after_fork", "threads-lost-in-fork", ["executor_after_fork"], "fork"),
        ("wait_for_baton", "poll", ["wait_for_baton"], "never.done"),
        ("producer_returns_beside_idler", "signaller-gone", ["produce_without_sentinel"], "has ended"),
        (
            "import_joins_an_importer",
            "deadlock",
            ["preload_backend", "import_joins_an_importer"],
            "import lock",
        ),
        ("task_awaits_subtask", "standstill", ["await_subtask"], "concurrent.futures.Future.result"),
        ("task_awaits_subtask_at_a_queue", "standstill", ["compute_inside"], "queue.Queue.get"),
        ("raises_beside_a_server", "exit-blocked", ["raises_beside_a_server"], "uncaught RuntimeError"),
        ("task_never_done_beside_monitor", "standstill", ["task_never_done"], "queue.Queue.join"),
        (
            "sentinel_forgotten_beside_heartbeat",
            "pipe-deadlock",
            ["sentinel_forgotten", "consume"],
            "Queue.get",
        ),
        ("pool_s_task_exits", "worker-died", ["give_up"], "exited with status 1"),
        ("joins_thread_beside_handlers_that_end_no_wait", "standstill", ["await_orders"], "Event.wait"),
        ("polls_beside_heartbeat", "poll", ["wait_for_baton"], "never.done"),
        ("spins_beside_heartbeat", "spin", ["spin_on_event"], "ready.is_set()"),
        ("spin_beside_idle_workers", "spin", ["spin_on_event"], "3 workers are idle"),
    ],
)
def test_python_hang(bench, python, job, kind, culprits, says):
    trace = record_stall(bench, python_job(job, python), WITH_GIL if "gil" in job else {})
    check(trace, kind, culprits, says)


def test_a_watcher_that_outlives_the_training_is_only_a_warning(bench):
    assert record_stall(bench, python_job("start_watcher_and_train")).alarm()["severity"] == "warning"


def test_a_poll_is_found_beside_idlers_whose_events_make_the_trace_grow(bench):
    trace = record_stall(bench, python_job("polls_beside_idlers"))
    check(trace, "poll", ["wait_for_baton"], "never.done")


def test_a_lock_kept_across_an_await_gets_advice_about_the_event_loop(bench):
    trace = record_stall(bench, python_job("coroutines_share_a_lock"))
    assert "asyncio.to_thread" in check(trace, "self-deadlock", ["save_under"], "already took")["advice"]


def test_a_verdict_outlasts_the_next_beats_of_a_slow_heartbeat(bench):
    trace, process = watched.start(bench, python_job("start_slow_heartbeat"))
    watched.await_verdict(trace)
    for _ in range(3):
        assert process.stderr.readline() == "alive\n"
    # A thread that has moved since a snapshot is taken to be at work, until the next one.
    assert not any(look["moved"] for look in json.loads(watched.text_of(trace, "monitor-*.json"))["looks"])
    assert watched.end(bench, trace, process).alarm()["kind"] == "exit-blocked"


def test_workers_beside_a_synchronize_are_idle_and_nvml_says_which_card_is_busy(bench):
    shutil.copy(bench.build / "scenarios/simulated_nvml.so", bench.folder / "libnvidia-ml.so.1")
    env = {"SIMULATED_CUDA_STALL": "cuCtxSynchronize:1:forever", "LD_LIBRARY_PATH": bench.folder}
    trace = record_stall(bench, bench.scenario("stalls", "synchronize_beside_idle_workers"), env)
    finding = check(trace, "device-wait", ["read_loss"], "3 workers are idle")
    assert "idle_loader" not in functions(*finding["culprits"], *finding["victims"])
    assert "GPU 0 at 100% and GPU 1 at 0%" in finding["summary"]
    assert "[4242,1048576]" in watched.text_of(trace, "monitor-*.json")


def test_ptx_compilation_is_slow_not_stuck(bench):
    compiler = shutil.copy(
        bench.build / "scenarios/simulated_compiler.so", bench.folder / "libnvidia-ptxjitcompiler.so.1"
    )
    command = bench.scenario("stalls", "compile_ptx", bench.build / "scenarios/old_kernels.so", compiler)
    says = "old_kernels.so has machine code for sm_30 to sm_75, and none for this GPU, which is sm_8"
    assert (
        check(record_stall(bench, command), "ptx-compilation", ["compile_ptx"], says)["severity"] == "warning"
    )
