"""Consumers that keep timing out, after their producer has left with no sentinel."""

import queue

from stall_parts import run_named, start

items = queue.Queue()


def produce():
    items.put(1)


def only_waits():
    start(produce).join()
    while True:
        try:
            items.get(timeout=0.03)
        except queue.Empty:
            continue


def also_looks_elsewhere():
    start(produce).join()
    while True:
        for name in sorted(()):
            items.put(name)
        try:
            items.get(timeout=0.03)
        except queue.Empty:
            continue


run_named(globals())
