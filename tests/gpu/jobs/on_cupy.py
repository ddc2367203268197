import os
import sys
import threading
import time

from job import about_to_hang, block_size, finish, require, run

cupy = require("cupy")


def healthy():
    values = cupy.arange(1 << 20, dtype=cupy.float32)
    for _ in range(400):
        values = cupy.sin(values) + 1
    result = values[:8].tolist()
    finish(result=result, bytes=cupy.get_default_memory_pool().total_bytes())


def capture():
    values = cupy.arange(8, dtype=cupy.float32)
    values += 1  # compiles the kernel, which is not allowed during capture
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        values += 1
        stream.end_capture().launch(stream)
        stream.synchronize()
    finish(result=values.tolist())


def exhaust():
    block = block_size(cupy.cuda.Device().mem_info[0])
    kept = []
    try:
        while True:
            kept.append(cupy.empty(block, dtype=cupy.uint8))
    except cupy.cuda.memory.OutOfMemoryError:
        finish(1, kept=block * len(kept))


def wild_pointer():
    source = 'extern "C" __global__ void fill(int* values) { values[1L << 40] = 1; }'
    values = cupy.zeros(8, dtype=cupy.int32)
    cupy.RawKernel(source, "fill")((1,), (1,), (values,))  # blamed
    values.get()


def after_fork():
    cupy.zeros(8).get()  # blamed
    if (child := os.fork()) == 0:
        cupy.cuda.runtime.malloc(1024)
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def blocked_callback():
    lock = threading.Lock()

    def note_progress(_):
        with lock:  # blamed
            pass

    stream = cupy.cuda.Stream()
    about_to_hang()
    with lock:
        stream.launch_host_func(note_progress, None)
        stream.synchronize()


def kept_memory():
    for _ in range(200):
        cupy.cuda.runtime.malloc(1 << 20)  # blamed
        time.sleep(0.01)
    finish()


def only_ptx():
    """Run with CUDA_FORCE_PTX_JIT, under which the driver ignores cuBLAS's machine code."""
    about_to_hang()
    require("cupy_backends.cuda.libs.cublas").create()  # blamed


run(healthy, capture, exhaust, wild_pointer, after_fork, blocked_callback, kept_memory, only_ptx)
