"""Failures that a job got over, and graphs that pile up. On the simulated device."""

import signal

import pytest
import watched
from harness import functions

STATUS = {"exit": 0, "stop": -signal.SIGTERM, "abort": -signal.SIGABRT}


def record(bench, scenario, ending="", *arguments):
    command = bench.scenario("cuda_histories", scenario, ending, *arguments)
    return bench.record(command, {"SIMULATED_CUDA_FAIL": "cuEventSynchronize:1+:700"}, STATUS.get(ending, 1))


def kernels(finding):
    return functions(*finding["culprits"]) & {"early_kernel", "late_kernel", "train"}


def test_a_sticky_error_that_a_reset_got_over_is_a_warning_with_its_suspects(bench):
    finding = record(bench, "resets_after_faults", "exit", 1).alarm()
    assert (finding["severity"], kernels(finding)) == ("warning", {"early_kernel"})
    assert "reset the device, and went on" in finding["summary"]


def test_a_reset_on_the_way_out_changes_nothing(bench):
    finding = record(bench, "resets_and_gives_up").alarm()
    assert (finding["severity"], kernels(finding)) == ("error", {"early_kernel"})


@pytest.mark.parametrize("scenario", ["loses_another_context", "resets_after_faults"])
def test_nor_does_other_work_before_it_fails(bench, scenario):
    finding = record(bench, scenario, "give_up", 1).alarm()
    assert (finding["severity"], kernels(finding)) == ("error", {"early_kernel"})


@pytest.mark.parametrize(("resets", "lost"), [(1, 0), (4, 0), (20, 16)])
def test_a_later_sticky_error_comes_first(bench, resets, lost):
    trace = record(bench, "resets_after_faults", "fault", resets)
    assert trace.losses().get("old_sticky_errors", 0) == lost
    last, earlier = trace.alarms()
    assert (last["severity"], kernels(last)) == ("error", {"late_kernel"})
    assert (earlier["severity"], kernels(earlier)) == ("warning", {"early_kernel"})


def test_so_does_a_failed_call(bench):
    finding = record(bench, "resets_after_faults", "double_free", 1).alarms()[0]
    assert finding["kind"] == "cuda-call-failed" and "free_twice" in functions(*finding["culprits"])


@pytest.mark.parametrize("later_requests", [20, 500])
def test_a_server_that_rejected_a_request_and_was_stopped(bench, later_requests):
    trace = record(bench, "rejects_a_request", "stop", later_requests)
    assert trace.alarms() == [] and "the program recovered" in trace.findings()[0]["summary"]


@pytest.mark.parametrize("scenario", ["rejects_a_request", "goes_without_a_workspace"])
@pytest.mark.parametrize(("ending", "kind"), [("fault", "cuda-error"), ("double_free", "cuda-call-failed")])
def test_an_old_lack_of_memory_does_not_take_the_blame(bench, scenario, ending, kind):
    assert record(bench, scenario, ending, 500).alarm()["kind"] == kind


@pytest.mark.parametrize("scenario", ["rejects_a_request", "goes_without_a_workspace"])
def test_it_does_if_nothing_else_explains_the_failure(bench, scenario):
    assert record(bench, scenario, "give_up", 500).alarm()["kind"] == "out-of-memory"


def test_one_that_is_long_past_comes_behind_another_cause(bench):
    alarms = record(bench, "trains_long_after_a_tuner_failed", "abort").alarms()
    assert [(one["kind"], one["severity"]) for one in alarms] == [
        ("crash", "error"),
        ("out-of-memory", "warning"),
    ]


def test_a_recent_one_may_be_behind_a_fault(bench):
    kinds = {finding["kind"] for finding in record(bench, "goes_without_a_workspace", "fault", 5).alarms()}
    assert kinds == {"cuda-error", "out-of-memory"}


@pytest.mark.parametrize(
    ("scenario", "severity"),
    [
        ("rejects_its_last_request", "note"),
        ("fills_a_pool_and_warms_up", "note"),
        ("leaks_until_it_rejects_a_request", "error"),
    ],
)
def test_a_server_that_is_idle_after_a_refusal(bench, scenario, severity):
    trace, process = watched.start(bench, bench.scenario("cuda_histories", scenario))
    watched.await_true(lambda: "has stalled" in watched.text_of(trace, "monitor-*.log"))
    first = watched.end(bench, trace, process).findings()[0]
    assert (first["kind"], first["severity"]) == ("out-of-memory", severity)


@pytest.mark.parametrize(("later_steps", "notes"), [(0, 1), (50, 0)])
def test_growth_that_lasted_as_long_as_the_work_is_a_note(bench, later_steps, notes):
    command = bench.scenario("cuda_histories", "keeps_something_of_each_request", later_steps)
    trace, process = watched.start(bench, command)
    watched.await_true(lambda: "has stalled" in watched.text_of(trace, "monitor-*.log"))
    watched.await_true(lambda: not trace.alarms())  # it was still growing a moment ago
    findings = trace.findings()
    watched.end(bench, trace, process)
    leaks = [finding for finding in findings if finding["kind"] == "device-memory-leak"]
    assert [leak["severity"] for leak in leaks] == ["note"] * notes
    assert all("answer_request" in functions(*leak["culprits"]) for leak in leaks)


def test_a_job_that_goes_on_without_the_device(bench):
    def has_gone_on(trace):
        return any("went on without" in finding["summary"] for finding in trace.findings())

    command = bench.scenario("cuda_histories", "falls_back_to_the_processor")
    assert bench.record_until(command, has_gone_on, watched.STALL).alarms() == []


def test_an_abort_that_a_future_s_exception_causes_is_only_its_report(bench):
    finding = record(bench, "learns_of_it_from_a_future", "abort").alarm()
    assert finding["kind"] == "out-of-memory" and "prefetch" in functions(*finding["culprits"])


def test_a_sweep_and_then_training_that_is_stopped(bench):
    assert record(bench, "sweeps_in_children", "stop", 11).alarms() == []


def test_what_trials_left_in_turn_is_not_added_up(bench):
    notes = {one["kind"]: one["summary"] for one in record(bench, "sweeps_in_children", "exit", 0).findings()}
    assert notes["memory-left-at-exit"].startswith("1000 MiB")


def test_idle_sites_make_way_for_a_late_leak(bench):
    trace = record(bench, "uses_many_stacks", "exit", "leak")
    finding = trace.alarm()
    assert finding["kind"] == "device-memory-leak" and "keep_loss" in functions(*finding["culprits"])
    assert finding["culprits"][0]["count"] == 120 and trace.losses()["allocations"] > 0


def test_a_site_that_fills_and_empties_keeps_its_past(bench):
    assert record(bench, "uses_many_stacks", "exit", "refill").alarms() == []


def test_so_do_those_whose_items_another_replaces(bench):
    assert record(bench, "replaces_amid_many_stacks", "exit").alarms() == []


def graphs(bench, fate, env=None, status=0):
    return bench.record(bench.scenario("cuda_histories", "makes_graphs", fate), env, status)


def test_graphs_that_are_launched_once_and_lost(bench):
    finding = graphs(bench, "lost").alarm()
    (culprit,) = finding["culprits"]
    assert (finding["kind"], culprit["count"]) == ("handle-leak", 400)
    assert "400 CUDA graphs" in finding["summary"] and "capture_step" in functions(culprit)


def test_they_are_blamed_for_memory_that_no_call_explains(bench):
    finding = graphs(bench, "lost", {"SIMULATED_CUDA_FAIL": "cuGraphInstantiateWithFlags:301:2"}, 1).alarm()
    assert (finding["kind"], finding["culprits"][0]["count"]) == ("out-of-memory", 300)


@pytest.mark.parametrize(("fate", "live"), [("destroyed", 0), ("kept", 400), ("cached", 400)])
def test_graphs_that_are_no_leak(bench, fate, live):
    trace = graphs(bench, fate)
    assert trace.alarms() == []
    assert sum(site["count"] for site in trace.json("leaks")["sites"] if site["resource"] == "graph") == live
