"""Runs the bundle's programs and the frameworks' jobs, traced or not, and reads their traces."""

import contextlib
import json
import os
import signal
import subprocess
import time
from dataclasses import dataclass, field

PATIENCE = 150  # seconds
STALL = 6  # longer than a DataLoader's poll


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
    env: dict = field(default_factory=dict)
    preload: str = ""


class Job:
    """A process group, which is killed on leaving the `with`."""

    def __init__(self, command, env, log):
        self.out, self.err = log.with_suffix(".out"), log.with_suffix(".err")
        self.deadline = time.monotonic() + PATIENCE
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def figures(self):
        """All that it has printed as JSON."""
        figures = {}
        for line in self.out.read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                figures |= json.loads(line) if line.startswith("{") else {}
        if "skip" in figures:
            raise Skipped(figures["skip"])
        return figures

    def wait(self, until=lambda: False):
        """Until then, or until it ends."""
        while self.process.poll() is None and not until():
            expect(time.monotonic() < self.deadline, f"{self.out.stem}, it still ran after {PATIENCE} s")
            time.sleep(0.05)

    def expect_status(self, status):
        self.figures()
        words = self.err.read_text(errors="replace")[-1500:].strip()
        ending = self.process.poll()
        expect(ending == status, f"{self.out.stem}, it ended with {ending}: {words}")


class Machine:
    """Serves one check, whose files go in `folder`."""

    def __init__(self, bundle, folder, simulated):
        self.gputrace = bundle / "gputrace/bin/gputrace"
        self.shim = bundle / "gputrace/lib/libgputrace.so"
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("GPUTRACE_", "LD_PRELOAD"))}
        if simulated:
            self.env["LD_LIBRARY_PATH"] = str(bundle / "simulated")
        self.traces = []
        folder.mkdir(parents=True)

    def start(self, subject, mode, traced):
        env = self.env | subject.env | {"LD_PRELOAD": subject.preload}
        if traced:
            self.traces.append(self.folder / f"trace-{len(self.traces)}")
            ours = {"GPUTRACE_DIR": self.traces[-1], "GPUTRACE_STALL": str(STALL)}
            env = ours | env | {"LD_PRELOAD": f"{self.shim} {subject.preload}"}
        return Job([*subject.command, mode], env, self.folder / ("traced" if traced else "untraced"))

    def run(self, subject, mode, status=0, traced=False):
        with self.start(subject, mode, traced) as job:
            job.wait()
            job.expect_status(status)
            return job.figures()

    def record(self, subject, mode, status=0):
        """The other methods then read this trace."""
        return self.run(subject, mode, status, traced=True)

    def record_hang(self, subject, mode):
        """The same, for a job that is killed once the monitor has had time to look at it."""
        with self.start(subject, mode, traced=True) as job:
            job.wait(until=lambda: "hanging" in job.figures())
            end = time.monotonic() + 4 * STALL
            job.wait(until=lambda: time.monotonic() > end)
            job.expect_status(None)

    def analyze(self, command, *options):
        arguments = [self.gputrace, command, *self.traces[-1:], *options]
        return subprocess.run(arguments, env=self.env, capture_output=True, text=True, timeout=PATIENCE)

    def read(self, command):
        process = self.analyze(command, "--json")
        expect(
            process.returncode in (0, 1) and process.stdout, f"gputrace {command} failed: {process.stderr}"
        )
        return json.loads(process.stdout)

    def alarms(self):
        return [finding for finding in self.read("report")["findings"] if finding["severity"] != "note"]
