"""Fuzzes from traces: run.py BUILD FUZZER [LIBFUZZER-OPTION...].

With -seed it starts from the released traces, so that each run is the same. Otherwise it records new ones.

An input that fails is kept in BUILD/fuzz. To repeat it, give its path to the fuzzer in an empty folder.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from harness import ROOT, Bench, Trace

COMMANDS = 16  # as in trace_fuzzer.cpp
HANGS = ["mutex_cycle", "named_semaphore_cycle", "holder_process_killed", "held_at_fork_of_grandparent"]
ENDING = [
    ("lock_orders", "semaphores"),
    ("leaks", "device_memory"),
    ("cuda_failures", "one_request"),
    ("cuda_failures", "faulting_kernel"),
    ("calls", "threads"),
    ("crashes", "uncaught"),
    ("limits", "address_space_by_threads"),
    ("ranks", "others_time_out", 4),
]
# Compared values include times, and the corpus is reread by the clock.
REPEATABLE = ["-use_cmp=0", "-use_memmem=0", "-reload=0", "-verbosity=0", "-print_final_stats=1"]
PYTHON = "import threading as t; t.Lock().acquire(); t.Thread(target=lambda: 1 / 0).start()"


def record_seeds(bench):
    env = {"GPUTRACE_RING": 8, "GPUTRACE_STALL": 0.5, "SIMULATED_CUDA_DEVICES": 4, "TMPDIR": bench.folder}
    yield from (bench.record_hang(bench.scenario("hangs", name), env) for name in HANGS)
    yield from (bench.record(bench.scenario(*words), env, status=None) for words in ENDING)
    yield bench.record([sys.executable, "-S", "-c", PYTHON], env)
    stalled = bench.scenario("ranks", "loses_its_worker", 4)
    yield bench.record_until(stalled, lambda trace: any(trace.path.glob("*/verdict-*")), env)
    packed = bench.record(bench.scenario("lock_orders", "semaphores"), env)
    packed.text("pack", "-o", packed.path / "packed")
    yield packed


def released_seeds(bench):
    for archive in sorted((ROOT / "tests/released").glob("*.tar.xz")):
        subprocess.run(["tar", "-xf", archive], cwd=bench.folder, check=True)
    (bench.folder / "pack").mkdir()
    (bench.folder / "ranks.gputrace").rename(bench.folder / "pack/packed")
    return [Trace(bench, bench.folder / name) for name in ("trace", "ranks", "heap", "pack")]


def as_input(trace):
    files = sorted(path for path in trace.path.rglob("*") if path.is_file())
    joined = b"".join(b"\n--file--" + path.name.encode() + b"\n" + path.read_bytes() for path in files)
    # Unpacking libc's debug information would take most of each run.
    return joined.replace(b"-gnu/libc.so.6", b"-gnu/libc.so.0")


def main():
    build = Path(sys.argv[1]).resolve()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "corpus").mkdir()
        (folder / "seeds").mkdir()
        bench = Bench(build, folder / "seeds")
        is_seeded = any(option.startswith("-seed=") for option in sys.argv[3:])
        try:
            seeds = [
                as_input(trace) for trace in list((released_seeds if is_seeded else record_seeds)(bench))
            ]
        finally:
            bench.close()
        for number, seed in enumerate(seeds):
            for command in range(COMMANDS):
                (folder / f"corpus/{number}-{command}").write_bytes(bytes([command]) + seed)
        # A trace of a megabyte has no need of a gigabyte, or of a minute.
        limits = ["-timeout=60", "-malloc_limit_mb=1024", "-rss_limit_mb=3072", "-max_len=2000000"]
        command = [
            *(["setarch", "-R"] if is_seeded else []),
            build / "fuzz" / sys.argv[2],
            *limits,
            "-entropic=0",  # its bookkeeping takes a third of the time
            "-print_funcs=0",
            *(REPEATABLE if is_seeded else []),
            f"-artifact_prefix={build}/fuzz/",
            *sys.argv[3:],
            "corpus",
        ]
        sys.exit(subprocess.run(command, cwd=folder, env=bench.environment(), check=False).returncode)


if __name__ == "__main__":
    main()
