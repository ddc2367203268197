"""What `make dist` built, on older systems; and builds from git and with Clang.

These take root, debootstrap, a conda and two more whole builds, so they are not part of `make test`.
"""

import json
import os
import shutil
import sys
import time

import pytest
from harness import PATIENCE, PYTHONS, ROOT, functions

TOOLCHAIN = (ROOT / ".deps/toolchain").resolve()
OLDEST_DEBIAN = "bullseye"  # glibc 2.31; older ones have left the mirrors
A_WHOLE_BUILD = 3600  # seconds

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")


def package(build, suffix):
    (file,) = (build / "dist").glob(f"gputrace-*-manylinux_2_28_x86_64{suffix}")
    return file


def succeed(bench, *command, env=None):
    result = bench.untraced(command, {"MAKEFLAGS": None} | (env or {}), timeout=A_WHOLE_BUILD)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def explains_a_hang(bench, gputrace, python, enter=(), env=None):
    """`enter` runs a command in bench.folder, on the system that is being tried."""
    shutil.copy(ROOT / "docs/examples/hang.py", bench.folder)
    doctor = bench.untraced([*enter, gputrace, "doctor", "--json"], env)
    statuses = {check["name"]: check["status"] for check in json.loads(doctor.stdout)["checks"]}
    assert statuses["preloading"] == statuses["monitor"] == "ok", doctor.stdout

    shutil.rmtree(bench.folder / "trace", ignore_errors=True)
    job = bench.start([*enter, gputrace, "run", "-o", "trace", "--", python, "hang.py"], env)
    report = [*enter, gputrace, "report", "trace", "--json"]
    deadline = time.monotonic() + PATIENCE
    while bench.untraced(report, env).returncode != 1:
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    bench.kill(job)
    finding = json.loads(bench.untraced(report, env).stdout)["findings"][0]
    assert finding["kind"] == "deadlock"
    assert {"store_episode", "update_policy"} <= functions(*finding["culprits"])


def chroot(root, folders):
    """As an ordinary user, who sees these folders of ours at their own paths. It works in the first."""
    script = """
        root=$1; shift
        while [ "$1" != -- ]; do mkdir -p "$root$1" && mount --rbind "$1" "$root$1" || exit; shift; done
        shift; exec unshare --root "$root" --wd "$PWD" --setuid 65534 --setgid 65534 "$@"
    """
    folders[0].chmod(0o777)
    return ["unshare", "--mount", "sh", "-c", script, "sh", root, *folders, "/proc", "/dev", "--"]


def unpack(bench):
    succeed(bench, "tar", "-xf", package(bench.build, ".tar.gz"), "--strip-components=1")
    return bench.folder / "bin/gputrace"


@needs_root
def test_the_tarball_on_glibc_2_28_and_nothing_else(bench, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    root.chmod(0o755)
    shutil.copytree(TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True)
    enter = chroot(root, [bench.folder, TOOLCHAIN])
    assert "version 2.28" in succeed(bench, *enter, "/lib64/libc.so.6")
    explains_a_hang(bench, unpack(bench), TOOLCHAIN / "bin/python", enter, {"TMPDIR": bench.folder})


@needs_root
@pytest.mark.skipif(not shutil.which("debootstrap"), reason="debootstrap is not installed")
def test_both_packages_on_an_older_debian(bench):
    root = (ROOT / ".deps" / OLDEST_DEBIAN).resolve()
    if not root.exists():
        partial = root.with_suffix(".partial")
        succeed(bench, "debootstrap", "--variant=minbase", "--include=python3", OLDEST_DEBIAN, partial)
        partial.rename(root)
    enter = chroot(root, [bench.folder])
    explains_a_hang(bench, unpack(bench), "/usr/bin/python3", enter)
    install = [
        "install",
        "--no-index",
        "--ignore-installed",
        "--prefix",
        "wheel",
        package(bench.build, ".whl"),
    ]
    succeed(bench, sys.executable, "-m", "pip", *install)
    explains_a_hang(bench, "wheel/bin/gputrace", "/usr/bin/python3", enter)


@pytest.mark.parametrize("python", PYTHONS)
def test_one_wheel_serves_every_python(bench, python):
    succeed(bench, python, "-m", "venv", "environment")
    succeed(bench, "environment/bin/pip", "install", "--no-index", package(bench.build, ".whl"))
    explains_a_hang(bench, "environment/bin/gputrace", "environment/bin/python")


def test_pip_builds_from_git_with_no_compiler_on_the_machine(bench):
    succeed(bench, sys.executable, "-m", "venv", "environment")
    succeed(bench, "environment/bin/pip", "install", f"git+file://{ROOT}", env={"CXX": "false"})
    explains_a_hang(bench, "environment/bin/gputrace", "environment/bin/python")


@pytest.mark.skipif(not shutil.which("clang++"), reason="Clang is not installed")
def test_a_build_with_clang(bench):
    build = bench.build / "clang"
    flags = ["CC=clang", "CXX=clang++", "WERROR=-Werror", "PRECOMPILE=1", f"BUILD={build}"]
    succeed(bench, "make", "-s", f"-j{os.cpu_count()}", "-C", ROOT, *flags)
    explains_a_hang(bench, build / "bin/gputrace", sys.executable)
