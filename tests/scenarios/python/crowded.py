"""Fills one of the recorder's tables, and only then does what matters: `crowded.py FILLING ARGUMENT...`."""

import random
import sys
import threading

lock = threading.Lock()


def take_lock():
    with lock:
        pass


def define(name, file, body="take_lock()", parameters=""):
    scope = {"take_lock": take_lock}
    exec(compile(f"def {name}({parameters}):\n    {body}", file, "exec"), scope)
    return scope[name]


def names(file, count):
    """Each takes about 500 bytes."""
    for number in range(int(count)):
        define("f" * 480, file.format(number))()


def stacks(count):
    """Of each of this many calls, nearly every frame is new to the recorder."""
    body = "path.pop()(path) if path else take_lock()"
    hops = [define(f"hop{number}", "hops.py", body, "path") for number in range(128)]
    choose = random.Random(0).choices
    for _ in range(int(count)):
        hops[0](choose(hops, k=20))


def comes_last(depth, then):
    return then() if depth == 0 else comes_last(depth - 1, then)


def fail():
    raise LookupError("no such shard")


globals()[sys.argv[1]](*sys.argv[2:])
comes_last(30, define("from_a_file", "late.py"))
comes_last(30, define("generated", "<late>"))
comes_last(30, fail)
