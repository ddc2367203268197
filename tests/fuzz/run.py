"""Records seed traces, and fuzzes from them: run.py BUILD FUZZER [LIBFUZZER-OPTION...].

An input that fails is kept in BUILD/fuzz. To repeat it, give its path to the fuzzer in an empty folder.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from harness import Bench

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
        bench = Bench(build, folder)
        try:
            seeds = [as_input(trace) for trace in list(record_seeds(bench))]
        finally:
            bench.close()
        for number, seed in enumerate(seeds):
            for command in range(COMMANDS):
                (folder / f"corpus/{number}-{command}").write_bytes(bytes([command]) + seed)
        # A trace of a megabyte has no need of a gigabyte, or of a minute.
        limits = ["-timeout=60", "-malloc_limit_mb=1024", "-rss_limit_mb=3072", "-max_len=2000000"]
        command = [
            build / "fuzz" / sys.argv[2],
            *limits,
            "-entropic=0",  # its bookkeeping takes a third of the time
            "-print_funcs=0",
            f"-artifact_prefix={build}/fuzz/",
            *sys.argv[3:],
            "corpus",
        ]
        sys.exit(subprocess.run(command, cwd=folder, env=bench.environment(), check=False).returncode)


if __name__ == "__main__":
    main()
