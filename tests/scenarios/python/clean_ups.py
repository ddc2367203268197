"""`clean_ups.py ENDING RESOURCE`: a loop piles something up, and all of it goes as the job ends."""

import concurrent.futures
import contextlib
import ctypes
import logging
import mmap
import os
import signal
import sys
import time

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


class Shard:
    def __init__(self):
        self.file = open(os.devnull)  # noqa: SIM115

    def close(self):
        self.file.close()

    def __del__(self):
        self.close()


class Block:
    """A free-threaded Python takes no bytearray from malloc."""

    def __init__(self):
        self.address = ctypes.c_void_p(libc.malloc(1 << 20))

    def __del__(self, free=libc.free):
        free(self.address)


MAKERS = {"descriptor": Shard, "shared-memory": lambda: mmap.mmap(-1, 4096), "host-memory": Block}
history = []


def pile_up(kept, make=None):
    for _ in range(150):
        kept.append((make or MAKERS[sys.argv[2]])())
        time.sleep(0.01)


def clears():
    pile_up(history)
    history.clear()


def leaves_a_with():
    with contextlib.ExitStack() as stack:
        pile_up([], lambda: stack.enter_context(contextlib.closing(Shard())))


def returns():
    kept = []
    pile_up(kept)


def returns_to_a_line_that_pops():
    [returns].pop()()


def returns_from_a_pool():
    kept = []
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        executor.submit(pile_up, kept)


def fails():
    kept = []
    pile_up(kept)
    raise ValueError("loss is NaN")


def catches_a_failure():
    try:
        fails()
    except ValueError as error:
        print(error)


def exits():
    pile_up(history)


def exits_and_frees_a_third():
    pile_up(history)
    for item in history[:100]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


def leaves_it_to_logging():
    pile_up(history, lambda: logging.FileHandler(os.devnull))


def clears_after_ctrl_c():
    try:
        pile_up(history)
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        history.clear()


signal.signal(signal.SIGINT, signal.default_int_handler)
globals()[sys.argv[1]]()
