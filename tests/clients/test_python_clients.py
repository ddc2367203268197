"""cuda-bindings and Numba on the simulated driver: the ledger agrees with the driver's own count."""

import pytest
from clients import BLIND_SPOTS, PATIENCE, answer, python_job, record_on_simulated, simulated, total

MIB = 1 << 20
IN_USE_AFTER = {
    "linear": 4 * MIB,
    "arrays": 2 * MIB + MIB // 4,
    "stream_ordered": 4 * MIB,
    "virtual": 6 * MIB,
    "imported": 2 * MIB,
    "destroyed_context": 3 * MIB,
    "reset_context": 3 * MIB,
    "released_context": 3 * MIB,
    "capture": MIB,
    "broken_capture": 0,
}


@pytest.mark.parametrize("job", IN_USE_AFTER)
def test_the_simulated_driver_follows_the_documented_rules(bench, job):
    process = bench.untraced(python_job("bindings_job.py", job), simulated(bench), timeout=PATIENCE)
    assert answer(process) == {"used": IN_USE_AFTER[job]}


@pytest.mark.parametrize("per_thread", [0, 1], ids=["legacy-stream", "per-thread-stream"])
@pytest.mark.parametrize("job", IN_USE_AFTER)
def test_cuda_bindings(bench, job, per_thread):
    env = {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread}
    trace = record_on_simulated(bench, python_job("bindings_job.py", job), env)
    assert total(trace, "bytes") == answer(trace.process)["used"] == IN_USE_AFTER[job]
    assert not BLIND_SPOTS & set(trace.losses())


def test_numba(bench):
    trace = record_on_simulated(bench, python_job("numba_job.py"))
    assert answer(trace.process) == {"used": 3 * MIB, "last": (3 << 17) - 1}
    assert total(trace, "bytes") == 3 * MIB
    assert any(name.startswith("cuLaunchKernel") for name in trace.calls())
    assert trace.alarms() == []
    assert not BLIND_SPOTS & set(trace.losses())
