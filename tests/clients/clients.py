"""Where scripts/fetch-clients.sh puts things, and how to run them."""

import json

from harness import ROOT

FETCHED = ROOT / ".deps/clients"
# The driver finds no device even on a machine that has one.
ON_REAL_DRIVER = {"LD_LIBRARY_PATH": FETCHED / "driver", "CUDA_VISIBLE_DEVICES": ""}
PATIENCE = 300  # seconds; the first import of PyTorch compiles it
BLIND_SPOTS = {"cuda_variants", "cuda_queries", "null_outputs"}


def library(name):
    found = [
        *FETCHED.glob(f"runtimes/*/nvidia/*/lib/{name}"),
        *FETCHED.glob(f"venv/lib/*/*/nvidia/*/lib/{name}"),
    ]
    assert found, f"there is no {name}; run scripts/fetch-clients.sh all"
    return found[0]


def record_on_real_driver(bench, command):
    """Checks that the command reaches the driver through the hooks, and does what it does untraced."""
    untraced = bench.untraced(command, ON_REAL_DRIVER, timeout=PATIENCE)
    assert untraced.returncode == 0, untraced
    trace = bench.record(command, ON_REAL_DRIVER, timeout=PATIENCE)
    assert (trace.process.stdout, trace.process.stderr) == (untraced.stdout, untraced.stderr)
    inits = trace.calls()["cuInit"]
    assert inits["errors"] == inits["count"] > 0
    return trace


def python_job(script, *arguments):
    return [FETCHED / "venv/bin/python", ROOT / "tests/clients/programs" / script, *map(str, arguments)]


def simulated(bench, env=None, traced=False):
    """The stand-in runtime is preloaded, since PyTorch's run path would find NVIDIA's first."""
    folder = bench.build / "simulated"
    preload = f"{bench.shim if traced else ''} {folder / 'libcudart.so.12'}".strip()
    return {"LD_LIBRARY_PATH": folder, "LD_PRELOAD": preload, "CUDA_VISIBLE_DEVICES": None} | (env or {})


def record_on_simulated(bench, command, env=None, status=0):
    return bench.record(command, simulated(bench, env, traced=True), status, timeout=PATIENCE)


def answer(process):
    """The JSON that a job printed last."""
    assert process.stdout, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def total(trace, field):
    return sum(device[field] for device in trace.json("leaks")["devices"])
