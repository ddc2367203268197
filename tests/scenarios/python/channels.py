"""One fault, or none, behind each of the ways to wait for a thread: `channels.py JOB`."""

import asyncio
import concurrent.futures
import fcntl
import logging
import logging.handlers
import multiprocessing
import queue
import subprocess
import sys
import threading
import time

from stall_parts import consume, forking, run_named, start


def transcode():
    return subprocess.call(["seq", "1000000"], stdout=subprocess.PIPE)


def awaits_a_future_of_a_full_pipe():
    concurrent.futures.ThreadPoolExecutor().submit(transcode).result()


def awaits_a_thread_of_a_full_pipe():
    asyncio.run(asyncio.to_thread(transcode))


def awaits_an_item_of_a_full_pipe():
    items = queue.Queue()
    start(lambda: items.put(transcode()))
    items.get()


def announce(ready):
    with ready:
        ready.notify()


def waits_after_the_notification():
    ready = threading.Condition()
    start(announce, ready).join()
    with ready:
        ready.wait()


def waits_for_more_than_was_announced():
    ready, items = threading.Condition(), []
    start(announce, ready).join()
    with ready:
        while not items:
            ready.wait()


def submit_consumer():
    return [concurrent.futures.ThreadPoolExecutor().submit(consume, queue.Queue())]


def waits_for_a_stuck_task():
    concurrent.futures.wait(submit_consumer())


def iterates_over_a_stuck_task():
    list(concurrent.futures.as_completed(submit_consumer()))


def prefetch(send):
    send(1)
    raise ValueError("corrupt record")


def producer_dies_behind_a_loop():
    async def train():
        items, loop = asyncio.Queue(), asyncio.get_running_loop()
        start(prefetch, lambda item: loop.call_soon_threadsafe(items.put_nowait, item))
        while await items.get():
            pass

    asyncio.run(train())


def producer_dies_behind_a_pipe():
    reader, writer = multiprocessing.Pipe(False)
    start(prefetch, writer.send)
    while reader.recv():
        pass


def producer_dies_beside_queued_logs():
    def beat():
        while True:
            logging.warning("alive")
            time.sleep(0.1)

    records, items = queue.Queue(), queue.Queue()
    logging.handlers.QueueListener(records, logging.StreamHandler()).start()
    logging.getLogger().addHandler(logging.handlers.QueueHandler(records))
    start(beat)
    start(prefetch, items.put)
    consume(items)


def ping():
    raise ConnectionError("telemetry is down")


def forgets_a_sentinel_after_a_thread_died():
    items = forking.Queue()
    start(ping).join()
    forking.Process(target=send_one, args=(items,)).start()
    consume(items)


def send_one(items):
    items.put(1)


def build_cache(has_it):
    with open("cache.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        has_it.set()
        forking.Event().wait()


def awaits_the_lock_of_a_stuck_worker():
    has_it = forking.Event()
    forking.Process(target=build_cache, args=(has_it,)).start()
    has_it.wait()
    build_cache(has_it)


def lead():
    with open("leader.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Event().wait()


def stands_by_for_a_leader():
    forking.Process(target=lead).start()
    time.sleep(0.2)
    lead()


def supervisor_backs_off():
    def supervise():
        for step in range(60):
            print(step, file=sys.stderr, flush=True)
            time.sleep(0.02)
        start(prefetch, items.put).join()
        time.sleep(200)
        items.put(None)

    items = queue.Queue()
    start(supervise)
    consume(items)


class Batcher:
    def __init__(self):
        self.items = queue.Queue()
        self.rounds = 0

    def flush(self):
        self.rounds += 1
        if self.rounds == 2000:
            self.items.put(None)

    def keep_flushing(self):
        while True:
            time.sleep(0.1)
            self.flush()


def flushes_by_a_method_of_its_own():
    batcher = Batcher()
    start(batcher.keep_flushing)
    start(batcher.items.put, 1).join()
    consume(batcher.items)


run_named(globals())
