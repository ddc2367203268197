"""Hatchling's build hook: the wheel holds a bundle, to be unpacked into the environment's own prefix.

There is no Python in it, so one wheel serves every version, and `gputrace` is the program itself.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ROOT / "scripts"
NO_CONDA = 3  # the exit status of in-toolchain.sh

WAYS_OUT = """
Any one of these will do:
  - install a wheel that `make dist` has built on another machine;
  - put micromamba, mamba or conda on PATH, and the build fetches its own tools, with no root;
  - run `make deps` in a checkout, which needs root."""


def has_cuda_headers() -> bool:
    return subprocess.run([SCRIPTS / "cuda-include.sh"], capture_output=True).returncode == 0


def build_environment() -> dict[str, str]:
    """Points at the CUDA headers that pip has installed for this build, if it had to."""
    environment = dict(os.environ)
    fetched = [folder for entry in sys.path if (folder := Path(entry, "nvidia/cu13")).is_dir()]
    if fetched and not has_cuda_headers():
        environment["CUDA_HOME"] = str(fetched[0])
    return environment


def build_bundle() -> Path:
    """With this machine's compiler and libraries if it has them all, and else with conda-forge's."""
    environment = build_environment()
    missing = subprocess.run(
        [SCRIPTS / "check-deps.sh", "build"], env=environment, capture_output=True, text=True
    ).stderr
    build = "build/release" if missing else "build"
    tools = [str(SCRIPTS / "in-toolchain.sh")] if missing else []
    # A login node has a hundred cores, and limits on each user's memory.
    jobs = min(len(os.sched_getaffinity(0)), 16)
    command = [*tools, "make", "-s", f"-j{jobs}", f"BUILD={build}", "PRECOMPILE=1", "bundle"]
    status = subprocess.run(command, cwd=ROOT, env=environment).returncode
    if missing and status == NO_CONDA:
        sys.exit(missing.rpartition("\nTo install")[0] + WAYS_OUT)
    if status != 0:
        sys.exit("gputrace did not build; the compiler's messages are above")
    return ROOT / build


class BundleHook(BuildHookInterface[Any]):
    """BUNDLED_BUILD names a build folder in which `make bundle` has already been run."""

    def dependencies(self) -> list[str]:
        if "BUNDLED_BUILD" in os.environ or has_cuda_headers():
            return []
        lines = (SCRIPTS / "requirements-cuda.txt").read_text().splitlines()
        return [line for line in lines if not line.startswith("#")]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = Path(os.environ.get("BUNDLED_BUILD") or build_bundle())
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + (build / "platform").read_text().strip()
        bundle = build / "bundle"
        files = sorted(path for path in bundle.rglob("*") if path.is_file())
        build_data["shared_data"] = {str(file): str(file.relative_to(bundle)) for file in files}
