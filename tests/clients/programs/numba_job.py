"""Keeps 3 MiB on the device with Numba, and compiles and launches a kernel."""

import json
import os

import numpy
from numba import cuda


@cuda.jit
def touch(values):
    values[cuda.grid(1)] += 0


kept = cuda.to_device(numpy.arange(3 << 17, dtype=numpy.float64))
cuda.device_array(1 << 20)
cuda.current_context().memory_manager.deallocations.clear()
touch[1024, 32](kept)
cuda.synchronize()
available, capacity = cuda.current_context().get_memory_info()
print(json.dumps({"used": capacity - available, "last": kept.copy_to_host()[-1]}), flush=True)
os._exit(0)
