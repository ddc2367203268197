"""The job of the checked-in traces. It leaves something in most tables, and then hangs."""

import ctypes
import multiprocessing
import threading

cuda = ctypes.CDLL("libcuda.so.1")


def allocate(size):
    if cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)) != 0:
        raise MemoryError("the card is full")


def keep_outputs():
    context = ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    while True:
        allocate(16 << 20)


def take_both(first, second, meet):
    with first:
        meet()
        with second:
            pass


def forwards(locks, meet):
    take_both(locks[0], locks[1], meet)


def backwards(locks, meet):
    take_both(locks[1], locks[0], meet)


def invert_order():
    locks = [threading.Lock(), threading.Lock()]
    finished = threading.Event()
    first = threading.Thread(target=lambda: (forwards(locks, int), finished.set()))
    second = threading.Thread(target=lambda: (finished.wait(), backwards(locks, int)))
    for step in (second.start, first.start, first.join, second.join):
        step()


context = multiprocessing.get_context("fork")
invert_order()
filler = context.Process(target=keep_outputs)
filler.start()
filler.join()
shared = ([context.Lock(), context.Lock()], context.Barrier(2).wait)
workers = [context.Process(target=role, args=shared) for role in (forwards, backwards)]
for worker in workers:
    worker.start()
workers[0].join()
