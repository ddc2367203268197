"""A job gets over a lack of memory, and much later fails of something else. On the simulated device."""

import ctypes
import sys
import time

cuda = ctypes.CDLL(sys.argv[1])
for mebibytes in (4000, 2000, 900):
    cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(mebibytes << 20))
time.sleep(5.5)
raise ValueError("loss is NaN")
