"""Resumes a greenlet whose saved stack is so large that it is freed as a mapping, in mid-switch."""

import sys

import greenlet

sys.setrecursionlimit(100_000)


def descend_by_map(depth, switch):
    return switch() if depth == 0 else list(map(descend_by_map, [depth - 1], [switch]))


def descend_by_sort(depth, switch):
    return switch() if depth == 0 else sorted([0], key=lambda _: descend_by_sort(depth - 1, switch))


for other_depth in range(20):
    deep = greenlet.greenlet(descend_by_map)
    deep.switch(int(sys.argv[1]), greenlet.getcurrent().switch)
    descend_by_sort(other_depth, deep.switch)
