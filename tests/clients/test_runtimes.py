"""NVIDIA's real runtimes reach its real driver through the hooks. There is no device, so cuInit fails."""

import pytest
from clients import BLIND_SPOTS, ON_REAL_DRIVER, library, record_on_real_driver

RUNTIMES = ["shared-11", "shared-12", "shared-13", "static-12", "static-13"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_program(bench, runtime):
    trace = record_on_real_driver(bench, [bench.build / "clients" / runtime])
    assert "cudaMalloc 0" not in trace.process.stdout
    assert not BLIND_SPOTS & set(trace.losses())
    # The driver starts a thread and keeps files and memory of the host's. Nothing is on a device.
    of_the_host = {"thread", "descriptor", "host_memory", "mapping"}
    assert {site["resource"] for site in trace.json("leaks")["sites"]} <= of_the_host


def test_a_library_with_the_static_runtime_11(bench):
    command = [bench.build / "clients/create_handle", library("libnvjpeg.so.11"), "nvjpegCreateSimple"]
    assert not BLIND_SPOTS & set(record_on_real_driver(bench, command).losses())


@pytest.mark.parametrize(
    "runtimes",
    [["shared-12", "shared-13"], ["shared-13", "shared-11"], ["static-12", "static-13"], RUNTIMES],
    ids="+".join,
)
def test_several_runtimes_in_one_process(bench, runtimes):
    plugins = [bench.build / "clients" / f"{runtime}.so" for runtime in runtimes]
    trace = record_on_real_driver(bench, [bench.build / "clients/load_plugins", *plugins])
    assert trace.calls()["cuInit"]["count"] >= len(runtimes)
    assert not BLIND_SPOTS & set(trace.losses())


@pytest.mark.parametrize("runtime", ["shared-13", "static-12"])
def test_skipping_cuda_records_none_of_it(bench, runtime):
    command = [bench.build / "clients" / runtime]
    trace = bench.record(command, ON_REAL_DRIVER | {"GPUTRACE_SKIP": "cuda"})
    assert trace.process.stdout == bench.untraced(command, ON_REAL_DRIVER).stdout
    assert [name for name in trace.calls() if name.startswith("cu")] == []
