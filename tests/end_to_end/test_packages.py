"""The wheel, the tarball and `make install`, each used outside the checkout. tests/release has the rest."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, Trace, functions


def succeed(bench, *command, env=None):
    result = bench.untraced(command, {"MAKEFLAGS": None} | (env or {}), timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(bench, *arguments, env=None):
    """On a copy of what has been built, so that tests do not meet in one bundle."""
    build = bench.folder / "build"
    for part in ("bin/gputrace", "lib/libgputrace.so"):
        (build / part).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(bench.build / part, build / part)
    return succeed(bench, "make", "-s", "-C", ROOT, "-o", "all", f"BUILD={build}", *arguments, env=env)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def check_installation(bench, prefix):
    """With no gputrace on PATH, so that the shim has to find its monitor by the layout."""
    program = prefix / "bin/gputrace"
    shim = succeed(bench, program, "shim-path").strip()
    assert Path(shim).parent.samefile(prefix / "lib")
    assert re.search(r"^ok +monitor", bench.untraced([program, "doctor"]).stdout, re.MULTILINE)

    loaded = re.findall(r"(\S+) => (/.*) \(", succeed(bench, program, env={"LD_TRACE_LOADED_OBJECTS": 1}))
    foreign = {name for name, path in loaded if prefix not in Path(path).resolve().parents}
    assert {name.split(".")[0] for name in foreign} <= {"libc", "libm", "libdl", "librt", "libpthread"}

    shutil.copy(ROOT / "docs/examples/hang.py", bench.folder)
    trace = Trace(bench, bench.folder / f"trace-{prefix.name}")
    wrapper = bench.start([program, "run", "-o", trace.path, "--", sys.executable, "hang.py"])
    bench.await_trace(trace, wrapper, Trace.alarms)
    bench.kill(wrapper)
    assert {"store_episode", "update_policy"} <= functions(*trace.alarm()["culprits"])
    assert "Deadlock" in bench.untraced([program, "report", trace.path]).stdout


def test_the_wheel_and_the_tarball_each_explain_a_hang(bench):
    make(bench, "packages")
    dist = bench.folder / "build/dist"
    (wheel,) = dist.glob("gputrace-*-py3-none-manylinux_2_*.whl")
    (tarball,) = dist.glob("gputrace-*.tar.gz")
    shutil.rmtree(bench.folder / "build/bundle")

    environment = bench.folder / "environment"
    succeed(bench, sys.executable, "-m", "venv", "--without-pip", environment)
    empty = files_in(environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    succeed(bench, *pip, "install", "--no-index", "--no-compile", wheel)
    check_installation(bench, environment)
    installed = files_in(environment) - empty
    succeed(bench, *pip, "uninstall", "--yes", "gputrace")
    assert files_in(environment) == empty

    moved = bench.folder / "moved"
    moved.mkdir()
    succeed(bench, "tar", "-xf", tarball, "-C", moved, "--strip-components=1")
    check_installation(bench, moved)
    assert files_in(moved) == {name for name in installed if ".dist-info/" not in name}


def test_make_install_into_a_home_folder(bench):
    home = {"HOME": bench.folder / "home"}
    # Staged, or as root it would refresh the system's cache of libraries.
    staged = [f"DESTDIR={bench.folder}/stage", "PREFIX=~/.local"]
    make(bench, "install", *staged, env=home)
    prefix = bench.folder / "stage" / home["HOME"].relative_to("/") / ".local"
    assert files_in(prefix) >= {
        "bin/gputrace",
        "lib/libgputrace.so",
        "share/man/man1/gputrace.1",
        "share/bash-completion/completions/gputrace",
        "share/doc/gputrace/docs/findings.md",
    }
    assert os.access(prefix / "bin/gputrace", os.X_OK)
    make(bench, "uninstall", *staged, env=home)
    assert files_in(prefix) == set()


def test_the_shim_is_found_through_a_link_and_beside_the_program(bench):
    (bench.folder / "link").symlink_to(bench.build / "bin/gputrace")
    assert succeed(bench, bench.folder / "link", "shim-path") == f"{bench.shim}\n"
    flat = bench.folder / "flat"
    flat.mkdir()
    shutil.copy(bench.build / "bin/gputrace", flat)
    missing = bench.untraced([flat / "gputrace", "shim-path"])
    assert (missing.returncode, missing.stdout) == (2, "") and "cannot find the recorder" in missing.stderr
    shutil.copy(bench.shim, flat)
    assert succeed(bench, flat / "gputrace", "shim-path") == f"{flat}/libgputrace.so\n"


@pytest.mark.parametrize("name", ["with space", "with:colon"])
def test_a_path_that_the_loader_would_split_is_refused(bench, name):
    (bench.folder / name).mkdir()
    for file in (bench.build / "bin/gputrace", bench.shim):
        shutil.copy(file, bench.folder / name)
    result = bench.untraced([bench.folder / name / "gputrace", "shim-path"])
    assert (result.returncode, result.stdout) == (2, "") and "LD_PRELOAD" in result.stderr
