"""Fills a table of the recorder's, and then does what matters: `crowded.py JOB FILLING ARGUMENT...`."""

import concurrent.futures
import os  # noqa: F401 - for the generated code
import random
import sys
import threading
import time

from stall_parts import run_named, start

lock = threading.Lock()
stripes = []


def take_lock():
    with lock:
        pass


def define(name, file, body="take_lock()", parameters=""):
    scope = dict(globals())
    exec(compile(f"def {name}({parameters}):\n    {body}", file, "exec"), scope)
    return scope[name]


def names(file, count):
    """Each takes about 500 bytes."""
    for number in range(int(count)):
        define("f" * 480, file.format(number))()


def paths(count, depth, end):
    """Of each, nearly every frame is new to the recorder."""
    body = f"path.pop()(path) if path else {end}"
    hops = [define(f"hop{number}", "hops.py", body, "path") for number in range(128)]
    choose = random.Random(0).choices
    return (choose(hops, k=depth) for _ in range(int(count)))


def stacks(count):
    for path in paths(count, 20, "take_lock()"):
        path.pop()(path)


def tracebacks(count):
    for path in paths(count, 100, "1 / 0"):
        future = concurrent.futures.Future()
        try:
            path.pop()(path)
        except ZeroDivisionError as error:
            future.set_exception(error)
        future.exception()


def holds():
    stripes.extend(threading.Lock() for _ in range(3000))
    for stripe in stripes:
        stripe.acquire()
    for stripe in stripes:
        stripe.release()


def comes_last(depth, then):
    return then() if depth == 0 else comes_last(depth - 1, then)


def fail():
    raise LookupError("no such shard")


def fails():
    comes_last(30, define("from_a_file", "late.py"))
    comes_last(30, define("generated", "<late>"))
    comes_last(30, fail)


def aborts():
    define("generated", "<late>", "[step() for step in (take_lock, os.abort)]")()


def tick():
    while True:
        time.sleep(0.05)


def awaits_a_holder_at_work():
    guard = define("generated", "<late>", "with lock: tick()")
    start(comes_last, 0, guard)
    while not lock.locked():
        time.sleep(0.01)
    take_lock()


def swap(first, second, has_one):
    with first:
        has_one.wait()
        second.acquire()


def deadlocks():
    has_one = threading.Barrier(2)
    start(swap, stripes[0], stripes[1], has_one)
    swap(stripes[1], stripes[0], has_one)


globals()[sys.argv[2]](*sys.argv[3:])
run_named(globals())
