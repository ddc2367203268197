"""Real CUDA PyTorch, with its real caching allocator, on the simulated driver and the stand-in runtime."""

from pathlib import Path

import pytest
from clients import BLIND_SPOTS, PATIENCE, answer, python_job, record_on_simulated, simulated, total
from harness import functions

EXPANDABLE = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
each_allocator = pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["plain", "expandable"])


def record(bench, job, env=None, status=0):
    return record_on_simulated(bench, python_job("pytorch_job.py", job), env, status)


@each_allocator
@pytest.mark.parametrize("job", ["churn", "emptied", "captured"])
def test_traced_bytes_equal_pytorchs_own(bench, job, env):
    trace = record(bench, job, env)
    figures = answer(trace.process)
    devices = {device["name"]: device for device in trace.json("leaks")["devices"]}
    cards = [devices.get(f"Simulated GPU {card}", {"bytes": 0, "tensor_bytes": 0}) for card in (0, 1)]
    assert [card["tensor_bytes"] for card in cards] == figures["allocated"]
    assert [card["bytes"] for card in cards] == figures["reserved"]
    assert ("cuMemCreate" in trace.calls()) == bool(env)
    assert not BLIND_SPOTS & set(trace.losses())


def test_tracing_changes_nothing_that_the_allocator_does(bench):
    untraced = bench.untraced(python_job("pytorch_job.py", "churn"), simulated(bench), timeout=PATIENCE)
    assert answer(record(bench, "churn").process) == answer(untraced)


@each_allocator
def test_keeping_every_loss_is_a_tensor_leak(bench, env):
    leak = record(bench, "leaking", env).alarm()
    assert (leak["kind"], leak["severity"]) == ("tensor-leak", "warning")
    # The smallest block is 512 bytes.
    assert (leak["culprits"][0]["count"], leak["culprits"][0]["bytes"]) == (300, 300 * 512)
    line = next(frame for frame in leak["culprits"][0]["stack"] if "python" in frame)
    assert "loss = " in Path(line["file"]).read_text().splitlines()[line["line"] - 1]
    assert f"train (pytorch_job.py:{line['line']})" in leak["summary"]


@each_allocator
def test_a_healthy_loop_raises_no_alarm(bench, env):
    assert record(bench, "healthy", env).alarms() == []


@pytest.mark.parametrize("job", ["moved", "built_in_place", "loaded", "one_forward", "one_backward"])
def test_a_deep_model_s_layers_are_no_leak(bench, job):
    assert record(bench, job).alarms() == []


@pytest.mark.parametrize(
    "job",
    [
        "evaluates_last",
        "serves_longer_requests",
        "preloads",
        "keeps_a_few_scores",
        "rejects_the_last_request",
    ],
)
def test_what_is_gathered_on_purpose_or_refused_at_times_is_no_alarm(bench, job):
    assert record(bench, job).alarms() == []


def test_a_server_that_fails_every_request_has_not_recovered(bench):
    finding = record(bench, "fails_every_request", status=143).alarm()
    assert finding["kind"] == "out-of-memory" and "growing by" in finding["summary"]


def test_catching_the_exception_only_to_leave_is_no_recovery(bench):
    assert record(bench, "prints_the_error_and_leaves").alarm()["kind"] == "out-of-memory"


def test_one_long_batch_is_no_growth(bench):
    summary = record(bench, "one_long_batch", status=1).alarm()["summary"]
    assert "were of 200 MiB each" in summary and "growing" not in summary


def test_a_language_model_s_cache_is_no_leak(bench):
    assert record(bench, "generate").alarms() == []


@pytest.mark.parametrize(
    ("job", "place"),
    [
        ("kept_models", "deep_model"),
        ("kept_outputs", "forward"),
        ("concatenates", "concatenates"),
        ("leaks_late", "leaks_late"),
    ],
)
def test_what_piles_up_is_a_leak(bench, job, place):
    leak = record(bench, job).alarms()[0]
    assert leak["kind"] == "tensor-leak" and place in functions(leak["culprits"][0])


@pytest.mark.parametrize(
    ("job", "status", "kind"), [("kept_graphs", 0, "tensor-leak"), ("too_many_graphs", 1, "out-of-memory")]
)
def test_the_activations_of_kept_graphs_are_one_finding(bench, job, status, kind):
    finding = record(bench, job, status=status).alarm()
    assert finding["kind"] == kind and len(finding["culprits"]) > 2


@each_allocator
@pytest.mark.parametrize("job", ["exhausted", "capped"])
def test_out_of_memory_blames_the_tensors_that_piled_up(bench, job, env):
    trace = record(bench, job, env, status=1)
    assert "torch.OutOfMemoryError" in trace.process.stderr
    verdict = trace.alarm()
    assert (verdict["kind"], verdict["severity"]) == ("out-of-memory", "error")
    assert verdict["culprits"][0]["bytes"] == answer(trace.process)["kept"]
    assert ("The driver refused nothing" in verdict["summary"]) == (job == "capped")
    assert any("ones" in name for name in functions(verdict["culprits"][0]) if name)
    assert not any("ones" in name for name in functions(*verdict["victims"]) if name)


def test_a_failure_that_the_allocator_retried_is_a_note(bench):
    trace = record(bench, "retried")
    assert trace.alarms() == []
    assert "out-of-memory" in [finding["kind"] for finding in trace.findings()]
    assert total(trace, "bytes") == 700 << 20


@pytest.mark.parametrize(
    ("job", "victim"),
    [
        ("forked_loader", "__getitem__"),
        ("forked_process", "allocate"),
        ("forked_pool", "forked_pool"),
        ("forked_pool", "allocate"),
    ],
)
def test_pytorchs_refusal_after_a_fork_blames_the_initialization(bench, job, victim):
    verdict = record(bench, job, status=1).alarm()
    assert (verdict["kind"], verdict["severity"]) == ("cuda-after-fork", "error")
    assert "choose_device" in functions(verdict["culprits"][0])
    assert job in functions(verdict["culprits"][1])
    assert victim in functions(*verdict["victims"])


def test_an_assertion_blames_the_operation_that_checks_its_indices(bench):
    verdict = record(
        bench, "asserted", {"SIMULATED_CUDA_FAIL": "cuStreamSynchronize:2:710"}, status=1
    ).alarm()
    assert verdict["kind"] == "cuda-error" and "embedding in looks_up" in verdict["summary"]
    assert "looks_up" in functions(verdict["culprits"][0])
