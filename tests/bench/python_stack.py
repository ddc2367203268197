"""Prints the nanoseconds that taking and releasing a Python lock cost at a given stack depth."""

import sys
import threading
import timeit


def at_depth(depth):
    if depth > 0:
        return at_depth(depth - 1)
    times = timeit.repeat("with lock: pass", number=100_000, repeat=5, globals={"lock": threading.Lock()})
    return min(times) * 1e4


print(at_depth(int(sys.argv[1]) - 6))
