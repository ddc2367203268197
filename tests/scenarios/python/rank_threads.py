"""A thread for each of two simulated devices, one of which raises: `rank_threads.py JOB`."""

import ctypes

from stall_parts import run_named, start

cuda = ctypes.CDLL("libcudart.so.13")
nccl = ctypes.CDLL("libnccl.so.2")


def load_batch(device, step):
    if device == 1 and step == 5:
        raise ValueError("corrupt record")


def train(device, communicator):
    cuda.cudaSetDevice(device)
    for step in range(10):
        load_batch(device, step)
        nccl.ncclAllReduce(None, None, ctypes.c_size_t(1024), 7, 0, ctypes.c_void_p(communicator), None)
        cuda.cudaDeviceSynchronize()


def one_raises():
    communicators = (ctypes.c_void_p * 2)()
    nccl.ncclCommInitAll(communicators, 2, None)
    for thread in [start(train, device, communicators[device]) for device in range(2)]:
        thread.join()


run_named(globals())
