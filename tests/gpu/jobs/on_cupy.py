from job import block_size, finish, require, run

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


run(healthy, capture, exhaust)
