"""Four ranks with two loader workers each. In epoch 53 one rank skips a batch whose loss is not a number."""

import ctypes
import math
import multiprocessing
import os
import signal
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

RANKS = 4
BATCHES = 4
context = multiprocessing.get_context("fork")


class UniqueId(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 128),)


class Model:
    """What DistributedDataParallel does, with no framework."""

    def __init__(self, rank: int) -> None:
        self.cuda = ctypes.CDLL("libcudart.so.13")
        self.nccl = ctypes.CDLL("libnccl.so.2")
        self.world = ctypes.c_void_p()
        self.cuda.cudaSetDevice(rank)
        self.nccl.ncclCommInitRank(ctypes.byref(self.world), RANKS, UniqueId(b"%d" % os.getppid()), rank)

    def backward(self) -> None:
        float32, add = 7, 0
        self.nccl.ncclAllReduce(None, None, ctypes.c_size_t(1024), float32, add, self.world, None)
        self.cuda.cudaDeviceSynchronize()


def load_batches(wanted: "SimpleQueue[tuple[int, int, int]]", loaded: "SimpleQueue[float]") -> None:
    signal.alarm(120)  # so that the example does not hang for good
    while True:
        loaded.put(math.nan if wanted.get() == (3, 53, BATCHES - 1) else 0.5)


def save_checkpoint(everyone: Barrier) -> None:
    everyone.wait()


def train(rank: int, everyone: Barrier) -> None:
    signal.alarm(120)
    wanted, loaded = context.SimpleQueue(), context.SimpleQueue()
    for _ in range(2):
        context.Process(target=load_batches, args=(wanted, loaded), daemon=True).start()
    model = Model(rank)
    for epoch in range(1, 101):
        for batch in range(BATCHES):
            wanted.put((rank, epoch, batch))
            if math.isnan(loaded.get()):
                continue
            model.backward()
        save_checkpoint(everyone)


if __name__ == "__main__":
    barrier = context.Barrier(RANKS)
    for number in range(RANKS):
        context.Process(target=train, args=(number, barrier)).start()
    for process in context.active_children():
        process.join()
