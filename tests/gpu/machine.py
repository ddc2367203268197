"""Runs the bundle's programs and the frameworks' jobs, traced or not, and reads their traces."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 240  # seconds


class Skipped(Exception):
    pass


class Failed(Exception):
    pass


def expect(holds, complaint):
    if not holds:
        raise Failed(complaint)


@dataclass
class Subject:
    """A program or job that takes a mode as its argument."""

    name: str
    command: list
    env: dict
    preload: str = ""


class Machine:
    def __init__(self, bundle, folder, simulated):
        self.bundle = bundle
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("GPUTRACE_", "LD_PRELOAD"))}
        if simulated:
            self.env["LD_LIBRARY_PATH"] = str(bundle / "simulated")
        self.last_trace = None

    def run(self, subject, mode, trace=None, status=0):
        """Returns the JSON that it printed."""
        env = self.env | subject.env | {"LD_PRELOAD": subject.preload}
        if trace:
            env |= {
                "LD_PRELOAD": f"{self.bundle / 'libgputrace.so'} {subject.preload}",
                "GPUTRACE_DIR": trace,
            }
        how = "traced" if trace else "untraced"
        try:
            process = subprocess.run(
                [*subject.command, mode], env=env, capture_output=True, text=True, timeout=PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"{how}, it was still running after {PATIENCE} s") from None
        lines = [line for line in process.stdout.splitlines() if line.startswith("{")]
        figures = json.loads(lines[-1]) if lines else {}
        if "skip" in figures:
            raise Skipped(figures["skip"])
        expect(
            lines and process.returncode == status,
            f"{how}, it ended with {process.returncode}: {process.stderr[-1500:].strip()}",
        )
        return figures

    def record(self, subject, mode, status=0):
        """The other methods then read this trace."""
        self.last_trace = str(Path(tempfile.mkdtemp(prefix=f"{mode}-", dir=self.folder), "trace"))
        return self.run(subject, mode, self.last_trace, status)

    def analyze(self, command, *options):
        folder = self.bundle / "analyzer"
        env = self.env | {"LD_LIBRARY_PATH": str(folder)}
        arguments = [folder / "gputrace", command, self.last_trace, *options]
        return subprocess.run(arguments, env=env, capture_output=True, text=True, timeout=PATIENCE)

    def read(self, command):
        process = self.analyze(command, "--json")
        expect(
            process.returncode in (0, 1) and process.stdout, f"gputrace {command} failed: {process.stderr}"
        )
        return json.loads(process.stdout)

    def alarms(self):
        return [finding for finding in self.read("report")["findings"] if finding["severity"] != "note"]
