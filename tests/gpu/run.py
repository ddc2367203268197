#!/usr/bin/env python3
"""Runs the checks that need a GPU, from what `make gpu-bundle` built, with the standard library alone."""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from machine import Failed, Machine, Skipped
from plan import plan


def keep(machine, folder):
    """The packed trace, and what the job printed."""
    name = folder / machine.folder.name
    if machine.traces:
        machine.analyze("pack", "-o", name.with_suffix(".gputrace"))
    logs = sorted(machine.folder.glob("*traced.*"))
    name.with_suffix(".log").write_bytes(b"".join(log.read_bytes() for log in logs))


def attempt(step, machine):
    try:
        return "passed", step.check(machine, step.subject)
    except Skipped as reason:
        return "SKIPPED", str(reason)
    except Failed as complaint:
        report = machine.analyze("report").stdout[:4000] if machine.traces else ""
        return "FAILED", f"{complaint}\n{report}"


def run_all(bundle, folder, options):
    def machine_for(title):
        return Machine(bundle, folder / re.sub(r"\W+", "-", title), options.simulated)

    steps = plan(bundle, options.python, options.simulated)
    try:
        device = machine_for("describe").run(steps[0].subject, "describe")
        print(f"Device: {device['name']}, driver for CUDA {device['version']}")
        no_device = None
    except Failed as complaint:
        print(f"NO GPU, SO NOTHING IS CHECKED. Asked for one {complaint}")
        no_device = "no GPU"

    def take(step):
        machine, start = machine_for(step.title), time.monotonic()
        reason = no_device or step.obstacle
        outcome, words = ("SKIPPED", reason) if reason else attempt(step, machine)
        print(f"{outcome:8}{step.title:34}{time.monotonic() - start:3.0f} s  {words}\n", end="", flush=True)
        if options.keep and not reason:
            keep(machine, options.keep)
        return outcome

    steps = [step for step in steps if re.search(options.only, step.title, re.IGNORECASE)]
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = Counter(pool.map(take, [step for step in steps if not step.needs_whole_device]))
    outcomes.update(take(step) for step in steps if step.needs_whole_device)
    print(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("passed", "FAILED", "SKIPPED")))
    return 1 if outcomes["FAILED"] or (no_device and options.simulated) else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that make built into")
    parser.add_argument("--simulated", action="store_true", help="try the checks on the simulated device")
    parser.add_argument("--python", default=sys.executable, help="the Python that has the frameworks")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the checks whose title matches")
    parser.add_argument("--jobs", type=int, default=1, help="how many checks may share the device")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep packed traces and output there")
    options = parser.parse_args()

    bundle = options.build.resolve() / "gpu"
    if not (bundle / "programs/driver").exists():
        parser.error(f"there is no bundle in {bundle}; run `make gpu-bundle`")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        return run_all(bundle, Path(folder).resolve(), options)


if __name__ == "__main__":
    sys.exit(main())
