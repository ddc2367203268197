"""What the jobs of stalls.py and look_stalled.py have in common."""

import itertools
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_sharer
import os
import queue
import signal
import sys
import threading
import time

forking = multiprocessing.get_context("fork")


def start(target, *arguments, daemon=True):
    thread = threading.Thread(target=target, args=arguments, daemon=daemon)
    thread.start()
    return thread


def consume(items):
    while items.get() is not None:
        pass


def beat():
    for number in itertools.count():
        print("alive", number, file=sys.stderr, flush=True)
        time.sleep(0.2)


def write_shard(lock):
    with lock:
        pass


def feed_workers(*tasks):
    items = queue.Queue(1)
    for task in tasks:
        start(task, items)
    for item in range(5):
        items.put(item)


def begin(lock):
    lock.acquire()


def watch_load():
    while True:
        load = os.getloadavg()
        print(load, file=sys.stderr, flush=True)
        time.sleep(0.1)


def works_in_steps():
    step = 1000
    while step:
        time.sleep(0.05)
        step += 1


async def consume_in_loop(items):
    items.get()


def run_named(jobs):
    signal.alarm(300)
    os.register_at_fork(after_in_child=lambda: signal.alarm(300))
    jobs[sys.argv[1]]()
