"""An error inside a graph capture is hidden by the one that ends it. On the simulated device."""

import ctypes
import sys

cuda = ctypes.CDLL(sys.argv[1])


def make_workspace():
    cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1024))


stream = ctypes.c_void_p()
cuda.cudaStreamCreate(ctypes.byref(stream))
cuda.cudaStreamBeginCapture(stream, 0)
make_workspace()
if cuda.cudaStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())) != 0:
    raise RuntimeError(sys.argv[2])
