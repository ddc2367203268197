"""NVIDIA's real NCCL is reached through the hooks, and finds no device."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from clients import library, record_on_real_driver
from harness import ROOT


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = Path(os.environ.get("NCCL_HOME") or library("libnccl.so.2").parent.parent)
    headers = subprocess.check_output([ROOT / "scripts/cuda-include.sh"], text=True).strip()
    built = tmp_path_factory.mktemp("nccl") / "use_nccl"
    source = ROOT / "tests/clients/programs/use_nccl.cpp"
    flags = [f"-I{folder}/include", f"-I{headers}", f"-Wl,-rpath,{folder}/lib", "-ldl"]
    subprocess.run(["c++", "-g", source, folder / "lib/libnccl.so.2", *flags, "-o", built], check=True)
    return built


@pytest.mark.parametrize("route", [[], ["dlsym"]])
def test_each_call_is_seen_and_has_its_untraced_result(bench, program, route):
    trace = record_on_real_driver(bench, [program, *route])
    made = [line.split() for line in trace.process.stdout.splitlines() if line.startswith("nccl")]
    made = [(name, int(result)) for name, result in made if name != "ncclCommGetAsyncError"]
    events = [event for event in trace.events("--call", "nccl*") if event["stack"][0]["function"] == "main"]
    assert [(event["call"], event["result"]) for event in events] == made
    assert {name: trace.calls()[name]["count"] for name, _ in made} == Counter(name for name, _ in made)
    # The size and rank lie on either side of an id that is passed by value.
    assert "ranks 0-4, 6 and 7 are missing" in trace.text("report")
    assert trace.alarms() == []
