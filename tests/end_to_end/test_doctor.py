"""`gputrace doctor`, and what `gputrace run` says about a program that cannot be preloaded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# Makes ptrace and process_vm_readv fail, as a container's filter may, and then runs its arguments.
FORBID_READING = """
import ctypes, os, struct, sys
rules = [(0x20, 0, 0, 0), (0x15, 2, 0, 101), (0x15, 1, 0, 310), (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def doctor(bench, env=None, command=None):
    """On the simulated device, with this Python."""
    scratch = bench.folder / "tmp"
    scratch.mkdir(exist_ok=True)
    machine = {"LD_LIBRARY_PATH": bench.build / "simulated", "PATH": Path(sys.executable).parent}
    command = command or [bench.build / "bin/gputrace"]
    result = bench.untraced([*command, "doctor", "--json"], machine | {"TMPDIR": scratch} | (env or {}))
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.returncode == any(check["status"] in ("warning", "error") for check in checks.values())
    assert all(bool(check["advice"]) == (check["status"] != "ok") for check in checks.values())
    assert list(scratch.iterdir()) == [] and list(bench.folder.glob("*gputrace-*")) == []
    return checks


def test_a_machine_where_it_works(bench):
    checks = doctor(bench)
    assert [checks[name]["status"] for name in ("preloading", "monitor", "python", "cuda")] == ["ok"] * 4
    assert str(bench.shim) in checks["preloading"]["summary"]
    assert f"CPython {sys.version.split()[0]}" in checks["python"]["summary"]
    assert "2 devices (Simulated GPU 0)" in checks["cuda"]["summary"]
    assert str(bench.folder) in checks["trace-folder"]["summary"]
    assert str(bench.shim) in bench.gputrace("doctor").stdout.splitlines()[0]


@pytest.mark.parametrize("part", ["cuda", "python", "monitor"])
def test_a_part_that_records_nothing_is_noticed(bench, part):
    check = doctor(bench, {"GPUTRACE_SKIP": part})[part]
    assert check["status"] in ("warning", "error") and check["advice"] == f"Remove {part} from GPUTRACE_SKIP."


def test_a_machine_with_several_faults(bench):
    faults = {"SIMULATED_CUDA_FAIL": "cuInit:1:100", "GPUTRACE_DIR": "/proc/no/where", "PATH": bench.folder}
    checks = doctor(bench, faults | {"GPUTRACE_RING": "large"})
    assert "without gputrace too: cuInit failed with error 100" in checks["cuda"]["summary"]
    assert checks["trace-folder"]["status"] == "error" and "/proc" in checks["trace-folder"]["summary"]
    assert checks["preloading"]["status"] == "warning" and "GPUTRACE_RING" in checks["preloading"]["summary"]
    assert checks["python"]["status"] == checks["graphviz"]["status"] == "note"


def test_a_python_that_only_the_recorder_breaks(bench):
    python = bench.folder / "python"
    python.write_text('#!/bin/sh\n[ -z "$LD_PRELOAD" ] || { echo "no preloading" >&2; exit 1; }\n')
    python.chmod(0o755)
    check = doctor(bench, {"PATH": bench.folder})["python"]
    assert check["status"] == "error" and "not under the recorder: no preloading" in check["summary"]


@pytest.mark.parametrize("shim", [None, b"damaged"])
def test_a_broken_installation(bench, shim):
    program = shutil.copy(bench.build / "bin/gputrace", bench.folder)
    if shim:
        (bench.folder / "libgputrace.so").write_bytes(shim)
    checks = doctor(bench, command=[program])
    assert checks["preloading"]["status"] == "error" and "libgputrace.so" in checks["preloading"]["summary"]
    assert checks["cuda"]["summary"] == "Not tried"


def test_a_system_that_forbids_reading_processes(bench):
    command = [sys.executable, "-c", FORBID_READING, bench.build / "bin/gputrace"]
    check = doctor(bench, command=command)["reading-processes"]
    assert check["status"] == "warning" and "the stacks of running threads" in check["summary"]


def compile_program(bench, *flags):
    program = bench.folder / "program"
    command = ["gcc", "-x", "c", "-", *flags, "-o", program]
    if subprocess.run(command, input=b"int main() { return 7; }", capture_output=True).returncode != 0:
        pytest.skip(f"gcc cannot link with {flags}")
    return program


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_a_static_program_is_named_and_still_run(bench, flag):
    program = compile_program(bench, flag)
    script = bench.folder / "script"
    script.write_text("#!/usr/bin/env program\n")
    script.chmod(0o755)
    for command in ("program", script):
        result = bench.gputrace("run", command, env={"PATH": bench.folder})
        assert result.returncode == 7 and f"{program} is statically linked" in result.stderr


def test_a_dynamic_program_and_the_loader_itself_are_not(bench):
    program = compile_program(bench)
    for command in ([program], ["/lib64/ld-linux-x86-64.so.2", program]):
        result = bench.gputrace("run", *command)
        assert result.returncode == 7 and "preload" not in result.stderr.lower().replace(
            str(bench.folder), ""
        )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(("mode", "says"), [(0o4755, "is setuid"), (0o2755, "is setgid")])
def test_a_privileged_program_is_named_and_still_run(bench, mode, says):
    if (
        os.statvfs(bench.folder).f_flag & os.ST_NOSUID
        or "NoNewPrivs:\t1" in Path("/proc/self/status").read_text()
    ):
        pytest.skip("programs gain no privilege here")
    program = compile_program(bench)
    os.chown(program, 65534, 65534)
    program.chmod(mode)
    result = bench.gputrace("run", program)
    assert result.returncode == 7 and f"{program} {says}" in result.stderr
