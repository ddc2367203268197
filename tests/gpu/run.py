#!/usr/bin/env python3
"""Runs the checks that need a GPU, from what `make gpu-bundle` built, with the standard library alone."""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

from checks import capture, exhaust, healthy, leak, overhead
from machine import Failed, Machine, Skipped, Subject

JOBS = Path(__file__).resolve().parent / "jobs"


def plan(bundle, python, simulated):
    """Triples of a subject, its checks, and why they cannot run, if that is known."""

    def program(name, file):
        return Subject(name, [bundle / "programs" / file], {})

    def job(name, file, **env):
        runtime = str(bundle / "simulated/libcudart.so.12") if simulated else ""
        return Subject(name, [python, JOBS / file], env, runtime)

    usual = [healthy, capture, exhaust]
    needs_gpu = "it has NVIDIA's runtime, which does not run on the simulated driver" if simulated else None
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    return [
        (program("driver API", "driver"), [*usual, overhead], None),
        *([(program("static stand-in cudart", "runtime-simulated"), usual, None)] if simulated else []),
        (program("static cudart 12", "runtime-12"), usual, needs_gpu),
        (program("static cudart 13", "runtime-13"), usual, needs_gpu),
        (job("PyTorch", "on_pytorch.py"), [*usual, leak], None),
        (job("PyTorch, expandable", "on_pytorch.py", **expandable), usual, None),
        (job("CuPy", "on_cupy.py"), usual, needs_gpu),
        (job("JAX", "on_jax.py"), [healthy, exhaust], needs_gpu),
    ]


def attempt(machine, subject, check):
    machine.last_trace = None
    try:
        return "passed", check(machine, subject)
    except Skipped as reason:
        return "SKIPPED", str(reason)
    except Failed as complaint:
        report = machine.analyze("report").stdout[:4000] if machine.last_trace else ""
        return "FAILED", f"{complaint}\n{report}"


def run_all(machine, options):
    subjects = plan(machine.bundle, options.python, options.simulated)
    try:
        device = machine.run(subjects[0][0], "describe")
        print(f"Device: {device['name']}, driver for CUDA {device['version']}")
        no_device = None
    except Failed as complaint:
        print(f"NO GPU, SO NOTHING IS CHECKED. Asked for one {complaint}")
        no_device = "no GPU"

    outcomes = Counter()
    for subject, checks, obstacle in subjects:
        for check in checks:
            title = f"{subject.name}: {check.__name__}"
            if options.only.lower() not in title.lower():
                continue
            reason = no_device or obstacle
            outcome, words = ("SKIPPED", reason) if reason else attempt(machine, subject, check)
            outcomes[outcome] += 1
            print(f"{outcome:8}{title:34}{words}", flush=True)
    print(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("passed", "FAILED", "SKIPPED")))
    return 1 if outcomes["FAILED"] or (no_device and options.simulated) else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that make built into")
    parser.add_argument("--simulated", action="store_true", help="try the checks on the simulated device")
    parser.add_argument("--python", default=sys.executable, help="the Python that has the frameworks")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks whose title has this")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the traces there")
    options = parser.parse_args()

    bundle = options.build.resolve() / "gpu"
    if not (bundle / "programs/driver").exists():
        parser.error(f"there is no bundle in {bundle}; run `make gpu-bundle`")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        return run_all(Machine(bundle, Path(folder).resolve(), options.simulated), options)


if __name__ == "__main__":
    sys.exit(main())
