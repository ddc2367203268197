"""Which checks there are, and on what."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

from checks import capture, doctor, ends, exhaust, hangs, healthy, leak, overhead, works
from machine import Subject

JOBS = Path(__file__).resolve().parent / "jobs"


@dataclass
class Step:
    subject: Subject
    check: Callable
    obstacle: Optional[str]  # why it cannot run, if that is known

    @property
    def title(self):
        return f"{self.subject.name}: {self.check.__name__}"

    @property
    def needs_whole_device(self):
        return self.check in (exhaust, overhead)


def missing_program(subject):
    program = subject.command[:1]
    return f"there is no {program[0]}" if program and not shutil.which(program[0]) else None


def plan(bundle, python, simulated):
    def program(name, file):
        return Subject(name, [bundle / "programs" / file])

    def job(name, file, **env):
        runtime = str(bundle / "simulated/libcudart.so.12") if simulated else ""
        return Subject(name, [python, JOBS / file], env, runtime)

    def under(tool, *options):
        return Subject(tool, [tool, *options, python, JOBS / "on_pytorch.py"])

    usual = [healthy, capture, exhaust]
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    stream_ordered = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    only_ptx = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1", "CUDA_MODULE_LOADING": "EAGER"}
    training = "compiled convolutions generation profiled serving sharing batch_search long_steps lightning"
    anywhere = [
        (program("driver API", "driver"), [*usual, overhead]),
        *([(program("static stand-in cudart", "runtime-simulated"), usual)] if simulated else []),
        (job("PyTorch", "on_pytorch.py"), [*usual, leak]),
        (job("PyTorch, expandable", "on_pytorch.py", **expandable), usual),
    ]
    on_a_gpu = [
        (Subject("gputrace", []), [doctor]),
        (program("static cudart 12", "runtime-12"), usual),
        (program("static cudart 13", "runtime-13"), usual),
        (job("training", "training.py"), [works(mode) for mode in training.split()]),
        (job("training", "training.py", **stream_ordered), [works("stream_ordered")]),
        (job("training", "timing.py"), [overhead]),
        (job("NCCL", "ranks.py"), [
            works("data_parallel"),
            works("sharded"),
            works("subgroups"),
            hangs("stuck_rank", "rank-absent"),
            ends("timed_out", "rank-absent"),
            ends("killed_rank", "rank-absent"),
            hangs("other_collective", "collective-mismatch"),
            hangs("opposite_orders", "collective-order"),
        ]),
        (job("faults", "faults.py"), [
            ends("bad_index", "cuda-error"),
            ends("bad_label", "cuda-error"),
            hangs("endless_kernel", "device-wait"),
            hangs("polled_event", "poll"),
            hangs("hook_deadlock", "deadlock"),
            hangs("two_locks", "deadlock"),
            hangs("task_never_done", "standstill"),
            hangs("inherited_lock", "lock-inherited-across-fork"),
            ends("killed_worker", "worker-died"),
            ends("cuda_in_worker", "cuda-after-fork"),
            ends("kept_graphs", "out-of-memory"),
            ends("kept_pinned", "pinned-memory-leak", status=0),
            ends("kept_events", "handle-leak", status=0),
        ]),
        (job("CuPy", "on_cupy.py"), [
            *usual,
            ends("wild_pointer", "cuda-error"),
            ends("after_fork", "cuda-after-fork"),
            hangs("blocked_callback", "deadlock"),
            ends("kept_memory", "device-memory-leak", status=0),
        ]),
        (job("CuPy", "on_cupy.py", **only_ptx), [hangs("only_ptx", "ptx-compilation")]),
        (job("JAX", "on_jax.py"), [healthy, exhaust, works("training")]),
        (under("compute-sanitizer"), [capture]),
        (under("ncu", "--clock-control=none", "--launch-count=2"), [capture]),
    ]  # fmt: skip
    obstacle = "it needs a real GPU" if simulated else None
    return [
        Step(subject, check, reason or missing_program(subject))
        for rows, reason in ((anywhere, None), (on_a_gpu, obstacle))
        for subject, checks in rows
        for check in checks
    ]
