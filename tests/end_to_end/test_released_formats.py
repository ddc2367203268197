"""Traces that released recorders wrote are still read. See tests/released/README.md."""

import subprocess

import pytest
from harness import ROOT, Trace, functions


@pytest.fixture
def trace(bench):
    subprocess.run(["tar", "-xf", ROOT / "tests/released/format-1.tar.xz"], cwd=bench.folder, check=True)
    return Trace(bench, bench.folder / "trace")


def own_lines(party):
    return [
        (frame["function"], frame["line"]) for frame in party["stack"] if frame["file"] == "/srv/job/job.py"
    ]


def test_the_findings(trace):
    findings = {finding["kind"]: finding for finding in trace.alarms()}
    assert set(findings) == {"deadlock", "out-of-memory", "lock-order-inversion"}
    assert sorted(map(own_lines, findings["deadlock"]["culprits"])) == [
        [("take_both", 27), ("backwards", 36), ("<module>", 56)],
        [("take_both", 27), ("forwards", 32), ("<module>", 56)],
    ]
    assert [own_lines(victim) for victim in findings["deadlock"]["victims"]] == [[("<module>", 57)]]
    (filler,) = findings["out-of-memory"]["culprits"]
    assert filler["bytes"] == 1 << 30 and ("keep_outputs", 21) in own_lines(filler)


def test_the_processes_counts_and_events(trace):
    stats = trace.json("stats")
    processes = [(p["pid"], p["host"], p["ending"]["state"]) for p in stats["run"]["processes"]]
    assert processes == [
        (8, "node1", "unknown"),
        (12, "node1", "exited"),
        (13, "node1", "unknown"),
        (14, "node1", "unknown"),
    ]
    assert stats["calls"]["cuMemAlloc"].items() >= {"count": 65, "errors": 1}.items()
    assert stats["calls"]["threading.Lock.acquire"]["count"] == 286
    assert trace.losses() == {}
    assert [event["result"] for event in trace.events("--call", "cuMemAlloc")] == [0] * 64 + [2]


def test_the_lock_graph_and_the_timelines(trace):
    assert sum(edge["on_cycle"] for edge in trace.json("locks")["edges"]) >= 2
    leaks = trace.json("leaks")
    assert [(device["name"], device["capacity"]) for device in leaks["devices"]] == [
        ("Simulated GPU 0", 1 << 30)
    ]
    assert [site["peak"] for site in leaks["sites"] if site["resource"] == "device_memory"] == [1 << 30]


def test_a_monitored_job_its_packed_copy_and_an_exhausted_limit(bench):
    archive = ROOT / "tests/released/format-1-monitored.tar.xz"
    subprocess.run(["tar", "-xf", archive], cwd=bench.folder, check=True)
    for name in ("ranks", "ranks.gputrace"):
        finding = Trace(bench, bench.folder / name).alarm()
        assert finding["summary"].startswith("Ranks 0, 1 and 3 wait in all-reduce 6")
        assert "process 23 was killed by SIGKILL" in finding["summary"]
    assert {"average_gradients", "next_batch"} <= functions(*finding["victims"])
    finding = Trace(bench, bench.folder / "heap").alarm()
    assert "RLIMIT_AS of 131 MiB" in finding["summary"] and "SIGABRT" in finding["summary"]
    assert [culprit["bytes"] >> 20 for culprit in finding["culprits"]] == [60]
