"""Faults that reach the user as something else, and jobs that only look so: `disguises.py JOB`."""

import asyncio
import collections
import contextlib
import os
import queue
import resource
import signal
import sys
import threading
import time

from stall_parts import forking, run_named


def open_shard():
    return os.open(os.devnull, os.O_RDONLY)


def leak():
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    while True:
        open_shard()


def raises_from_it():
    try:
        leak()
    except OSError as error:
        raise RuntimeError("step failed") from error


def raises_while_handling_it():
    try:
        leak()
    except OSError:
        raise RuntimeError("step failed") from None


def meets_it_in_a_task_group():
    async def load():
        leak()

    async def train():
        async with asyncio.TaskGroup() as group:
            group.create_task(load())

    asyncio.run(train())


def skip_shard():
    raise RuntimeError("no shard could be read")


def gives_up_after_retries():
    for _ in range(4):
        with contextlib.suppress(OSError):
            leak()
    skip_shard()


def retries_for_ever():
    for attempt in range(3000):
        with contextlib.suppress(OSError):
            leak()
        if attempt == 20:
            print("ready", flush=True)
        time.sleep(0.05)


def probes_and_then_slips():
    for _ in range(4):
        with contextlib.suppress(OSError):
            leak()
    parse_label()


def meets_it_in_a_semaphore():
    forking.Lock()
    with contextlib.suppress(OSError):
        leak()
    forking.Lock()


def parse_label():
    return int("cat")


def wraps_another_error():
    try:
        parse_label()
    except ValueError as error:
        raise RuntimeError("step failed") from error


def has_a_faulty_fallback():
    try:
        leak()
    except OSError:
        parse_label()


def does_without_and_sleeps():
    with contextlib.suppress(OSError):
        leak()
    time.sleep(200)


def refreshes_a_bounded_cache():
    def store():
        if len(cache) == 300:
            os.close(cache.popleft())
        cache.append(open_shard())

    cache = collections.deque()
    for _ in range(300):
        store()
    for _ in range(280):
        store()
        time.sleep(0.003)
    os._exit(0)


def leaks_beside_each_epoch_s_shards():
    def read_shards():
        shards = [open_shard() for _ in range(400)]
        for number, shard in enumerate(shards):
            os.close(shard)
            if number % 10 == 0:
                open_shard()
                time.sleep(0.01)

    for _ in range(3):
        read_shards()
    os._exit(0)


def sets_its_own_event_in_a_handler():
    def on_term(*_):
        stop.set()

    stop = forking.Event()
    signal.signal(signal.SIGTERM, on_term)
    threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM)).start()
    stop.wait()


def takes_its_semaphore_in_a_handler():
    def on_term(*_):
        with slots:
            pass

    slots = threading.BoundedSemaphore(1)
    signal.signal(signal.SIGTERM, on_term)
    with slots:
        signal.raise_signal(signal.SIGTERM)


def poll(items):
    while True:
        with contextlib.suppress(queue.Empty):
            items.get(timeout=0.45)


def take_one(items):
    items.get()


def start_and_end_a_reader(end):
    items = forking.Queue()
    reader = forking.Process(target=take_one, args=(items,))
    reader.start()
    while not items._rlock._semlock._is_zero():
        time.sleep(0.01)
    time.sleep(0.1)
    end(reader)
    reader.join()
    return items


def polls_a_dead_reader_s_queue():
    forking.Process(target=poll, args=(start_and_end_a_reader(forking.Process.kill),)).start()
    for step in range(3000):
        if step == 20:
            print("ready", flush=True)
        print("waiting", file=sys.stderr, flush=True)
        time.sleep(0.1)


def needs_no_more_of_its_readers():
    items = start_and_end_a_reader(forking.Process.terminate)
    forking.Process(target=take_one, args=(items,), daemon=True).start()
    time.sleep(1.5)


run_named(globals())
