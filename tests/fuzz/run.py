"""Records seed traces, and fuzzes from them: run.py BUILD FUZZER [LIBFUZZER-OPTION...].

An input that fails is kept in BUILD/fuzz. To repeat it, give its path to the fuzzer in an empty folder.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from harness import Bench

COMMANDS = 15  # as in trace_fuzzer.cpp
HANGS = ["mutex_cycle", "named_semaphore_cycle", "holder_process_killed", "held_at_fork_of_grandparent"]
ENDING = [
    ("lock_orders", "semaphores"),
    ("leaks", "device_memory"),
    ("cuda_failures", "one_request"),
    ("cuda_failures", "faulting_kernel"),
    ("calls", "threads"),
]
PYTHON = "import threading as t; t.Lock().acquire(); t.Thread(target=lambda: 1 / 0).start()"


def record_seeds(bench):
    env = {"GPUTRACE_RING": 8}
    yield from (bench.record_hang(bench.scenario("hangs", name), env) for name in HANGS)
    yield from (bench.record(bench.scenario(*words), env, status=None) for words in ENDING)
    yield bench.record([sys.executable, "-S", "-c", PYTHON], env)


def as_input(trace):
    files = sorted(path for path in trace.path.rglob("*") if path.is_file())
    return b"".join(b"\n--file--" + path.name.encode() + b"\n" + path.read_bytes() for path in files)


def main():
    build = Path(sys.argv[1]).resolve()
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
            f"-artifact_prefix={build}/fuzz/",
            *sys.argv[3:],
            "corpus",
        ]
        sys.exit(subprocess.run(command, cwd=folder, env=bench.environment(), check=False).returncode)


if __name__ == "__main__":
    main()
