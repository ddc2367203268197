"""Loops that spend their time giving up the processor: `yielding.py JOB LIBRARY`."""

import ctypes
import itertools
import sys

from stall_parts import run_named

team = ctypes.CDLL(sys.argv[2])


def computes_with_a_team():
    for step in itertools.count(1000):
        team.multiply(step)


def awaits_a_lost_member():
    team.await_lost_member()


run_named(globals())
