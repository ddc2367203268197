"""Jobs whose host memory grows, or only turns over, with no GPUTRACE_HEAP."""

import collections
import multiprocessing
import sys
import time

MIB = 1 << 20


def steps():
    start = time.monotonic()
    for step in range(300):
        time.sleep(max(0, start + step / 100 - time.monotonic()))
        yield step


def load_batch():
    return len(b"x" * MIB)


def keep_blocks():
    return [b"x" * (size << 10) for size in (256, 512, 768)]


def keep_objects():
    return [b"x" * 400 + bytes(1) for _ in range(3500)]


def grows(keep):
    history = []
    for _ in steps():
        history.append(keep())
        load_batch()


def turns_over():
    buffer = collections.deque((keep_blocks() for _ in range(100)), 100)
    for _ in steps():
        buffer.append(keep_blocks())


def takes_little():
    return len([keep_blocks() for _ in range(10)])


def has_small_workers():
    for _ in range(5):
        worker = multiprocessing.get_context("fork").Process(target=takes_little)
        worker.start()
        worker.join()


globals()[sys.argv[1]](*(globals()[name] for name in sys.argv[2:]))
