"""Runs programs under the shim and reads their traces, as a user would."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = [sys.executable, *filter(None, os.environ.get("PYTHONS", "").split(":"))]
PYTHONS_WITH_FUTURES = [python for python in PYTHONS if "3.13t" not in python]  # see docs/python.md
WITH_GIL = {"PYTHON_GIL": 1}  # gives a free-threaded build one
PATIENCE = 60  # seconds; reached only by a test that is failing
EVERYDAY_LOSSES = {"old_signals", "closed_holds", "fork_nesting"}
BOOT_ID, HOST, START_REALTIME = 48, 88, 208  # offsets of FileHeader's fields


def functions(*parties):
    """The names in the stacks of culprits, victims, events or sites."""
    return {frame["function"] for party in parties for frame in party["stack"]}


class Trace:
    def __init__(self, bench, path):
        self.bench = bench
        self.path = path
        self.process = None  # a CompletedProcess, if the program ended by itself

    def text(self, command, *options):
        result = self.bench.gputrace(command, self.path, *options)
        assert result.returncode in ((0, 1) if command == "report" else (0,)), result.stderr
        return result.stdout

    def json(self, command, *options):
        return json.loads(self.text(command, "--json", *options))

    def events(self, *options):
        return [json.loads(line) for line in self.text("events", "--json", *options).splitlines()]

    def calls(self):
        return self.json("stats")["calls"]

    def losses(self):
        """Those that are blind spots."""
        losses = self.json("stats")["losses"]
        return {name: count for name, count in losses.items() if count and name not in EVERYDAY_LOSSES}

    def findings(self):
        result = self.bench.gputrace("report", self.path, "--json")
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == int(any(finding["severity"] != "note" for finding in findings))
        return findings

    def alarms(self):
        return [finding for finding in self.findings() if finding["severity"] != "note"]

    def alarm(self):
        """The one error or warning."""
        alarms = self.alarms()
        assert len(alarms) == 1, self.text("report")
        return alarms[0]

    def size(self):
        return sum(file.stat().st_blocks * 512 for file in self.path.rglob("*.gpt"))


class Bench:
    def __init__(self, build, folder):
        self.build = build
        self.folder = folder
        self.shim = build / "lib/libgputrace.so"
        self.started = []
        self.traces = 0
        self.settings = {}  # of every trace

    def scenario(self, program, *arguments):
        return [self.build / "scenarios" / program, *map(str, arguments)]

    def environment(self, env=None):
        """Without the shim. A value of None in `env` removes the variable."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GPUTRACE_")}
        merged = inherited | {"LD_PRELOAD": None} | (env or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, command, env=None, **options):
        defaults = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "text": True, "errors": "replace"}
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
        self.started.append(subprocess.Popen(command, env=self.environment(env), **defaults | options))
        return self.started[-1]

    def untraced(self, command, env=None, timeout=PATIENCE, **options):
        process = self.start(command, env, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def is_older(self, python, minor):
        ask = f"import sys; sys.exit(sys.version_info < (3, {minor}))"
        return self.untraced([python, "-c", ask]).returncode != 0

    def gputrace(self, *arguments, env=None, **options):
        return self.untraced([self.build / "bin/gputrace", *map(str, arguments)], env, **options)

    def new_trace(self, env=None):
        """A trace that is yet to be recorded, and the environment that records it."""
        self.traces += 1
        trace = Trace(self, self.folder / f"trace{self.traces}")
        return trace, {"LD_PRELOAD": self.shim, "GPUTRACE_DIR": trace.path} | self.settings | (env or {})

    def record(self, command, env=None, status=0, **options):
        """Runs a program that ends by itself, with `status` unless that is None."""
        trace, env = self.new_trace(env)
        trace.process = self.untraced(command, env, **options)
        assert status is None or trace.process.returncode == status, trace.process
        return trace

    def record_until(self, command, is_there, env=None):
        """Runs a program until `is_there(trace)` holds for the live trace, and then kills it."""
        trace, env = self.new_trace(env)
        process = self.start(command, env)
        self.await_trace(trace, process, is_there)
        self.kill(process)
        return trace

    def await_trace(self, trace, process, is_there):
        deadline = time.monotonic() + PATIENCE
        while self.gputrace("stats", trace.path).returncode != 0 or not is_there(trace):
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline, trace.text("report")
            time.sleep(0.03)

    def record_hang(self, command, env=None, victims=0):
        """Kills a program once its trace has an error with that many victims."""

        def hangs(trace):
            return any(f["severity"] == "error" and len(f["victims"]) >= victims for f in trace.findings())

        return self.record_until(command, hangs, env)

    def record_until_ready(self, command, env=None, then=0.0):
        """Kills a program `then` seconds after it prints a line."""
        trace, env = self.new_trace(env)
        process = self.start(command, env)
        self.await_line(process)
        time.sleep(then)
        self.kill(process)
        return trace

    @staticmethod
    def await_line(process):
        assert select.select([process.stdout], [], [], PATIENCE)[0]
        line = process.stdout.readline()
        assert line, process.communicate()
        return line

    @staticmethod
    def kill(process):
        """Ends its process group. The pipes close when the last member has gone."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate(timeout=PATIENCE)
        # Descriptors close a moment before a process stops being alive in /proc.
        deadline = time.monotonic() + PATIENCE
        while has_living_member(process.pid) and time.monotonic() < deadline:
            time.sleep(0.005)

    def close(self):
        for process in self.started:
            if process.returncode is None:
                self.kill(process)


def has_living_member(group):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            fields = (process / "stat").read_text(errors="replace").rpartition(")")[2].split()
            if int(fields[2]) == group and (fields[0] != "Z" or fields[17] != "1"):
                return True
    return False
