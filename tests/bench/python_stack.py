"""Prints the nanoseconds that one operation takes at a Python stack depth of 30."""

import ctypes
import sys
import threading
import timeit

OPERATIONS = {"lock": "with lock: pass", "call": "initialize(spin_lock, 0)"}
NAMES = {
    "lock": threading.Lock(),
    "initialize": ctypes.PyDLL(None).pthread_spin_init,
    "spin_lock": (ctypes.c_int * 1)(),
}


def at_depth(depth):
    if depth > 0:
        return at_depth(depth - 1)
    return min(timeit.repeat(OPERATIONS[sys.argv[1]], number=20_000, repeat=15, globals=NAMES)) / 20_000 * 1e9


print(at_depth(24))  # six frames are there already
