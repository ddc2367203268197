"""Leak timelines, on the simulated device."""

import pytest
from harness import functions


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit", "holds", "says"),
    [
        ("device_memory", "device-memory-leak", "keep_activations", {"bytes": 150 * 65536}, "9.38 MiB"),
        ("reset_at_the_end", "device-memory-leak", "keep_activations", {"bytes": 150 * 65536}, "9.38 MiB"),
        ("driver_memory", "device-memory-leak", "keep_through_driver", {"bytes": 150 * 65536}, "150 alloc"),
        ("handles", "handle-leak", "multiply", {"count": 150}, "150 cuBLAS handles"),
        ("handle_per_thread", "handle-leak", "multiply", {"count": 150}, "600 MiB of device memory"),
        ("streams", "handle-leak", "make_stream", {"count": 150}, "150 CUDA streams"),
        ("running_threads", "thread-leak", "start_prefetcher", {"count": 150}, "all still running"),
        ("unjoined_threads", "thread-leak", "start_prefetcher", {"count": 150}, "never joined"),
    ],
)
def test_steady_growth_is_blamed_on_its_call_site(bench, scenario, kind, culprit, holds, says):
    finding = bench.record(bench.scenario("leaks", scenario)).alarm()
    assert (finding["kind"], finding["severity"]) == (kind, "warning")
    assert says in finding["summary"]
    (blamed,) = finding["culprits"]
    assert culprit in functions(blamed)
    assert holds.items() <= blamed.items()


def test_pools_sawtooth_and_finished_threads_are_no_leak(bench):
    (note,) = bench.record(bench.scenario("leaks", "healthy")).findings()
    assert (note["kind"], note["severity"]) == ("memory-left-at-exit", "note")
    assert note["culprits"][0]["bytes"] == 48 * 256 * 1024


@pytest.mark.parametrize("scenario", ["frees_all_and_resets", "loads_slowly_and_infers_once"])
def test_growth_until_near_the_end_that_is_no_leak(bench, scenario):
    assert bench.record(bench.scenario("leaks", scenario)).alarms() == []


def test_failed_calls_change_nothing(bench):
    trace = bench.record(bench.scenario("leaks", "failures"))
    assert sum(site.get("bytes", 0) for site in trace.json("leaks")["sites"]) == 1024
    calls = trace.calls()
    assert (calls["cudaMalloc"]["count"], calls["cudaMalloc"]["errors"]) == (3, 2)
    assert (calls["cudaFree"]["count"], calls["cudaFree"]["errors"]) == (2, 1)
    assert trace.events("--call", "cuMemFree")[-1]["result"] == 0


def test_the_example_has_a_timeline(bench):
    trace = bench.record([bench.build / "examples/leak"])
    sites = [site for site in trace.json("leaks")["sites"] if site["resource"] == "device_memory"]
    assert [(site["trend"], site["bytes"]) for site in sites] == [
        ("growing", 200 << 20),
        ("level", 192 << 20),
        ("released", 0),
    ]
    levels = [point["level"] for point in sites[0]["timeline"]]
    assert levels == sorted(levels) and levels[-1] == 200 << 20 and len(levels) <= 60
    assert "record_loss" in functions(sites[0])
    assert "200 MiB │" in trace.text("leaks")
