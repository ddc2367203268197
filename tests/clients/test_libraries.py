"""Real libraries and frameworks reach NVIDIA's real driver through the hooks, and find no device."""

import pytest
from clients import BLIND_SPOTS, library, python_job, record_on_real_driver


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("libcublas.so.12", "cublasCreate_v2"),
        ("libcublasLt.so.12", "cublasLtCreate"),
        ("libcudnn.so.9", "cudnnCreate"),
    ],
)
def test_creating_a_handle(bench, name, function):
    trace = record_on_real_driver(bench, [bench.build / "clients/create_handle", library(name), function])
    assert trace.calls()[function.removesuffix("_v2")]["count"] == 1
    assert not BLIND_SPOTS & set(trace.losses())


@pytest.mark.parametrize("client", ["bindings", "numba", "pytorch"])
def test_asking_for_a_device(bench, client):
    trace = record_on_real_driver(bench, python_job("has_device.py", client))
    assert trace.process.stdout == "False\n"
    assert not BLIND_SPOTS & set(trace.losses())
