"""The ledger and the verdicts about the GPU. On the simulated device."""

import signal

import pytest
from harness import functions
from watched import check, record_stall

MIB = 1 << 20


def live(trace):
    sites = trace.json("leaks")["sites"]
    return {(site["resource"], site["device"], site["bytes"]) for site in sites if site.get("bytes")}


def ledger(bench, *arguments):
    return bench.record(bench.scenario("cuda_ledger", *arguments))


def test_every_family_of_allocation(bench):
    trace = ledger(bench, "families")
    on_device = [1001, 1002, int(trace.process.stdout), 10 * 20 * 8, (64 + 16 + 4) * 2]
    assert live(trace) == {("device_memory", 1, size) for size in on_device} | {
        ("pinned_memory", 1, size) for size in (2001, 2002, 2003)
    }


OUTLIVES_CONTEXT = {("device_memory", 0, 1002), ("device_memory", 0, 2 * MIB)}


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("all_freed", set()),
        ("pool_of_another_device", {("device_memory", 1, 1001)}),
        (
            "virtual_memory",
            {("device_memory", 1, 2 * MIB), ("device_memory", 1, 16 * MIB), ("pinned_memory", None, 6 * MIB)},
        ),
        ("context_destroyed", OUTLIVES_CONTEXT),
        ("primary_reset", OUTLIVES_CONTEXT),
        ("primary_released 2", OUTLIVES_CONTEXT),
        ("primary_released 1", OUTLIVES_CONTEXT | {("device_memory", 0, 1001), ("pinned_memory", 0, 2001)}),
        ("graph_capture", {("device_memory", 0, 1002)}),
    ],
)
def test_the_ledger_follows_the_driver_s_rules(bench, scenario, expected):
    trace = ledger(bench, *scenario.split())
    assert live(trace) == expected
    assert trace.losses() == ({"graph_allocations": 1} if scenario == "graph_capture" else {})


def failing(bench, *arguments, env=None, status=1):
    return bench.record(bench.scenario("cuda_failures", *arguments), env, status)


def test_out_of_memory_blames_what_grew_with_its_bytes_at_the_failure(bench):
    trace = failing(bench, "leak_then_clean_up")
    finding = trace.alarm()
    assert (finding["kind"], finding["severity"]) == ("out-of-memory", "error")
    (culprit,) = finding["culprits"]
    assert "keep_loss" in functions(culprit) and culprit["bytes"] == int(trace.process.stdout)
    assert "run_forward" in functions(*finding["victims"])
    assert "growing by" in finding["summary"] and "asked for 64 MiB" in finding["summary"]


def test_the_example_of_a_pool(bench):
    trace = bench.record([bench.build / "examples/out_of_memory"], status=1)
    finding, steps = trace.alarm(), len(trace.process.stdout.splitlines())
    (culprit,) = finding["culprits"]
    assert "evaluate" in functions(culprit) and "forward" in functions(*finding["victims"])
    assert "evaluate (out_of_memory.cpp" in finding["summary"] and "when forward (" in finding["summary"]
    assert (culprit["bytes"], culprit["count"]) == (steps * 4 * MIB, steps)


def test_with_nothing_growing_the_largest_holder_is_named(bench):
    finding = failing(bench, "model_too_large").alarm()
    assert [culprit["bytes"] for culprit in finding["culprits"]] == [800 * MIB]
    assert "growing" not in finding["summary"]


def test_the_model_did_not_pile_up_if_larger_activations_followed_it(bench):
    finding = failing(bench, "batch_too_large").alarm()
    assert [culprit["bytes"] for culprit in finding["culprits"]] == [600 * MIB, 200 * MIB]
    assert "growing" not in finding["summary"]


def test_the_model_is_no_leak_for_an_impossible_request_after_it(bench):
    assert "more than the whole device" in failing(bench, "wrong_size_after_the_model").alarm()["summary"]


def test_memory_that_the_trace_does_not_explain(bench):
    finding = failing(bench, "one_request", 200, env={"SIMULATED_CUDA_USED_ELSEWHERE": 900 * MIB}).alarm()
    assert finding["culprits"] == [] and "at least 824 MiB is unexplained" in finding["summary"]


def test_a_request_that_could_never_fit(bench):
    assert "more than the whole device" in failing(bench, "one_request", 5000).alarm()["summary"]


def test_a_negative_size(bench):
    assert f"is {-5 * MIB} as a signed number" in failing(bench, "one_request", -5).alarm()["advice"]


def test_a_request_far_above_that_line_s_others_is_blamed_first(bench):
    finding = failing(bench, "one_long_sample").alarm()
    assert "run_forward" in functions(finding["culprits"][0]) and "10 MiB at most" in finding["summary"]


def test_contexts_that_pile_up_explain_what_no_allocation_does(bench):
    finding = failing(bench, "leaks_contexts", env={"SIMULATED_CUDA_CONTEXT_BYTES": 50 * MIB}).alarm()
    (culprit,) = finding["culprits"]
    assert (finding["kind"], culprit["count"]) == ("out-of-memory", 17) and "open_decoder" in functions(
        culprit
    )


@pytest.mark.parametrize(
    ("scenario", "status"),
    [
        ("does_without_a_workspace", 0),
        ("takes_all_there_is", 0),
        ("takes_all_there_is_and_clears_it", 0),
        ("finds_a_size_and_fails_otherwise", 3),
    ],
)
def test_launches_show_that_a_program_went_on(bench, scenario, status):
    findings = failing(bench, scenario, status=status).findings()
    assert findings[0]["kind"] == "out-of-memory" and {finding["severity"] for finding in findings} == {
        "note"
    }


def test_another_thread_s_launches_do_not(bench):
    assert failing(bench, "fails_beside_a_thread_that_works", status=0).alarm()["kind"] == "out-of-memory"


def test_nor_do_those_on_the_way_out(bench):
    assert failing(bench, "saves_a_checkpoint_and_gives_up").alarm()["kind"] == "out-of-memory"


def test_launches_do_not_excuse_a_leak_that_keeps_failing(bench):
    finding = failing(bench, "leaks_and_ignores_the_failures", status=0).alarm()
    assert finding["kind"] == "out-of-memory" and "keep_loss" in functions(*finding["culprits"])


def test_launches_tell_loading_from_leaking(bench):
    assert failing(bench, "loads_many_layers_and_runs_briefly", status=0).alarms() == []
    for scenario in ("leaks_and_then_writes_results", "leaks_in_each_long_epoch"):
        finding = failing(bench, scenario, status=0).alarm()
        assert finding["kind"] == "device-memory-leak" and "keep_loss" in functions(*finding["culprits"])


def test_a_successful_retry_is_a_note(bench):
    findings = failing(bench, "retried_after_emptying_a_cache", status=0).findings()
    assert [(finding["kind"], finding["severity"]) for finding in findings] == [("out-of-memory", "note")]


@pytest.mark.parametrize(("status", "severity"), [(0, "note"), (1, "error")])
def test_probing_for_the_limit_is_a_note_unless_the_job_fails(bench, status, severity):
    findings = failing(bench, "probes_for_the_largest_batch", status, status=status).findings()
    assert [(finding["kind"], finding["severity"]) for finding in findings] == [("out-of-memory", severity)]


def test_a_handle_that_cannot_be_made_is_a_victim(bench):
    finding = failing(bench, "no_room_for_a_handle").alarm()
    assert "keep_loss" in functions(*finding["culprits"]) and "make_handle" in functions(*finding["victims"])


def test_processes_share_a_ledger_only_if_their_devices_are_one_card(bench):
    same = failing(bench, "two_processes", 1)
    assert len(same.json("leaks")["devices"]) == 1
    assert "hog" in functions(*same.alarm()["culprits"])
    different = failing(bench, "two_processes", 0)
    assert len(different.json("leaks")["devices"]) == 2
    assert "hog" not in functions(*different.alarm()["culprits"])


def test_cuda_after_fork_blames_the_initialization(bench):
    finding = failing(bench, "used_after_fork", status=0).alarm()
    assert (finding["kind"], finding["severity"]) == ("cuda-after-fork", "error")
    assert {"probe_gpu", "start_worker"} <= functions(*finding["culprits"])
    assert "run_forward" in functions(*finding["victims"])
    assert failing(bench, "forked_before_use", status=0).alarms() == []


@pytest.mark.parametrize(("status", "severity"), [(0, "warning"), (1, "error")])
def test_cuda_after_fork_is_an_error_if_the_parent_fails_of_it(bench, status, severity):
    assert failing(bench, "worker_passes_the_error_on", status, status=status).alarm()["severity"] == severity


def test_a_context_on_gpu_0_from_every_rank(bench):
    env = {"SIMULATED_CUDA_DEVICES": 4}
    finding = failing(bench, "ranks", 1, env=env, status=0).alarm()
    assert finding["kind"] == "stray-contexts" and "probe_gpu" in functions(*finding["culprits"])
    assert finding["culprits"][0]["count"] == 3
    assert failing(bench, "ranks", 0, env=env, status=0).alarms() == []


def test_a_sticky_error_blames_the_launches_since_all_was_well(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:1:700"}
    finding = failing(bench, "faulting_kernel", env=env).alarm()
    assert finding["kind"] == "cuda-error" and "illegal memory address" in finding["summary"]
    blamed = functions(*finding["culprits"])
    assert "gather_rows" in blamed and not blamed & {"warm_up", "after_the_fault", "read_loss"}
    assert "read_loss" in functions(*finding["victims"])


def test_a_synchronize_clears_its_own_stream_s_launches_and_no_others(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:3:700"}
    blamed = functions(*failing(bench, "runs_far_ahead", env=env).alarm()["culprits"])
    assert {"gather_rows", "run_layer"} <= blamed and not blamed & {"warm_up", "prefetch"}


def test_another_context_or_a_later_stream_with_the_same_handle_clears_nothing(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:2:700"}
    finding = failing(bench, "others_synchronize", env=env).alarm()
    assert {"prefetch", "gather_rows"} <= functions(*finding["culprits"])


def test_a_copy_to_the_host_clears_launches_and_the_abort_is_no_second_error(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuMemcpyDtoH:2:700"}
    (culprit,) = failing(bench, "copies_to_the_host", env=env, status=-signal.SIGABRT).alarm()["culprits"]
    assert "gather_rows" in functions(culprit)


def test_a_successful_query_clears_launches(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:1:700"}
    (culprit,) = failing(bench, "queries_and_goes_on", env=env).alarm()["culprits"]
    assert "gather_rows" in functions(culprit)


@pytest.mark.parametrize("queries", [0, 1])
def test_a_finished_event_clears_what_came_before_it_in_its_stream(bench, queries):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:1:700"}
    blamed = functions(*failing(bench, "awaits_an_event", queries, env=env).alarm()["culprits"])
    assert {"prefetch", "gather_rows"} <= blamed and "warm_up" not in blamed


def test_a_new_event_with_an_old_handle_clears_nothing(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:1:700"}
    assert "warm_up" in functions(*failing(bench, "awaits_an_event_that_is_new", env=env).alarm()["culprits"])


@pytest.mark.parametrize("scenario", ["polls_a_busy_stream", "polls_beside_a_heartbeat"])
def test_a_loop_of_queries_is_behind_the_last_launch(bench, scenario):
    trace = record_stall(bench, bench.scenario("cuda_failures", scenario))
    check(trace, "poll", ["gather_rows"], "The GPU has not finished its work.")


def test_a_blocking_launch_is_the_only_suspect(bench):
    env = {"SIMULATED_CUDA_FAIL": "cuLaunchKernel:4:700", "CUDA_LAUNCH_BLOCKING": 1}
    finding = failing(bench, "runs_far_ahead", env=env).alarm()
    (culprit,) = finding["culprits"]
    assert "run_layer" in functions(culprit) and "CUDA_LAUNCH_BLOCKING" not in finding["advice"]


def test_a_blocked_call_is_the_thread_s_wait_with_device_and_stream(bench):
    command = bench.scenario("cuda_failures", "stuck_in_synchronize")
    env = {"SIMULATED_CUDA_STALL": "cuStreamSynchronize:1:forever"}
    trace = bench.record_until(command, lambda live: "cuStreamSync" in live.findings()[0]["summary"], env)
    (note,) = trace.findings()
    stream = trace.events("--call", "cuStreamCreate")[0]["object"]
    assert f"cuStreamSynchronize on device 1, for {stream}" in note["summary"]
    assert "wait_for_stream" in functions(*note["victims"])
