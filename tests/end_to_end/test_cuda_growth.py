"""Who is blamed when device memory grows unevenly. On the simulated device."""

import pytest
from harness import functions


def record(bench, *arguments, env=None, status=1):
    return bench.record(bench.scenario("cuda_growth", *arguments), env, status)


@pytest.mark.parametrize(
    ("scenario", "culprit"),
    [
        ("leaks_through_many_stacks 1000", "keep_state"),
        ("leaks_in_an_earlier_phase", "keep_copy"),
        ("keeps_a_copy_in_each_epoch", "keep_copy"),
        ("doubles_a_buffer", "enlarge_buffer"),
    ],
)
def test_what_grew_is_blamed_and_not_the_larger_model(bench, scenario, culprit):
    finding = record(bench, *scenario.split()).alarm()
    blamed = functions(*finding["culprits"])
    assert finding["kind"] == "out-of-memory" and culprit in blamed and "load_model" not in blamed


def test_one_line_leaks_through_many_stacks(bench):
    finding = record(bench, "leaks_through_many_stacks", 300, status=0).alarm()
    (culprit,) = finding["culprits"]
    assert finding["kind"] == "device-memory-leak" and "keep_state" in functions(culprit)
    assert culprit["count"] == 300


def test_another_tenant_does_not_excuse_a_leak(bench):
    finding = record(bench, "leaks_in_every_step", env={"SIMULATED_CUDA_USED_ELSEWHERE": 560_000_000}).alarm()
    assert "keep_copy" in functions(*finding["culprits"])


@pytest.mark.parametrize(
    "scenario", ["loads_through_many_stacks", "caches_a_workspace_for_each_shape", "falls_back_to_the_host"]
)
def test_healthy_job(bench, scenario):
    assert record(bench, scenario, status=0).alarms() == []


@pytest.mark.parametrize(("status", "severity"), [(0, "note"), (1, "error")])
def test_a_probe_in_a_child_is_a_note_unless_the_job_fails(bench, status, severity):
    finding = record(bench, "probes_in_a_child", status, status=status).findings()[0]
    assert (finding["kind"], finding["severity"]) == ("out-of-memory", severity)


def test_a_script_s_next_program_does_not_excuse_a_failure(bench):
    program = bench.build / "scenarios/cuda_growth"
    command = ["sh", "-c", '"$1" one_request 2000; "$0" loads_through_many_stacks; true']
    trace = bench.record([*command, program, program.with_name("cuda_failures")])
    assert trace.alarm()["kind"] == "out-of-memory"


def test_a_leak_whose_steps_get_slower_is_no_cache(bench):
    assert record(bench, "leaks_in_ever_longer_steps", status=0).alarm()["kind"] == "device-memory-leak"


def test_refusals_that_were_survived_do_not_excuse_one_that_was_not(bench):
    assert record(bench, "survives_refusals_but_for_the_last", status=-9).alarm()["kind"] == "out-of-memory"


def test_an_early_warning_hides_no_late_failure(bench):
    alarms = record(bench, "fails_long_after_a_helper").alarms()
    assert [alarm["kind"] for alarm in alarms] == ["cuda-call-failed", "cuda-after-fork"]


def test_the_members_of_a_team_have_one_leak(bench):
    (culprit,) = record(bench, "leaks_in_a_parallel_region", status=0).alarm()["culprits"]
    assert {"make_stream", "leaks_in_a_parallel_region"} <= functions(culprit) and culprit["count"] == 400
