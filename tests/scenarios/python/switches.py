"""Resumes greenlets, whose saved stacks are freed in mid-switch: `switches.py DEPTH COUNT`."""

import functools
import sys

import greenlet

sys.setrecursionlimit(100_000)


def descend_by_map(depth, switch):
    return switch() if depth == 0 else list(map(descend_by_map, [depth - 1], [switch]))


def descend_by_sort(depth, switch):
    return switch() if depth == 0 else sorted([0], key=lambda _: descend_by_sort(depth - 1, switch))


def resume_all(parked):
    for one in parked:
        one.switch()


for other_depth in range(20):
    parked = [greenlet.greenlet(descend_by_map) for _ in range(int(sys.argv[2]))]
    for one in parked:
        one.switch(int(sys.argv[1]), greenlet.getcurrent().switch)
    descend_by_sort(other_depth, functools.partial(resume_all, parked))
