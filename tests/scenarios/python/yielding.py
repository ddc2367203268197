"""Silent loops that work or wait at full speed: `yielding.py JOB LIBRARY`."""

import concurrent.futures
import ctypes
import itertools
import sys

from stall_parts import run_named

team = ctypes.CDLL(sys.argv[2])


def computes_with_a_team():
    for step in itertools.count(1000):
        team.multiply(step)


def leaves_the_steps_to_the_library():
    team.train()


def searches():
    for bits in itertools.product((0, 1), repeat=60):
        if all(bits):
            break


def counts_in_a_closure():
    steps = 0

    def step():
        nonlocal steps
        steps += 1
        return True

    keep_calling(step)


def keep_calling(step):
    while step():
        pass


def looks_through_a_list_for_ever():
    flags = [False] * 2
    while True:
        for flag in flags:
            if flag:
                return


def fibonacci(n=90):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def cycles_through_flags():
    flags = itertools.cycle([False, False])
    for flag in flags:
        if flag:
            return


def asks_its_futures():
    futures = [concurrent.futures.Future() for _ in range(2)]
    while not any(future.done() for future in futures):
        pass


def awaits_a_lost_member():
    team.await_lost_member()


run_named(globals())
