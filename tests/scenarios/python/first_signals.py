"""Waits for something that has never come: `first_signals.py JOB`."""

import concurrent.futures
import contextlib
import multiprocessing.managers
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time

from stall_parts import forking, run_named, start


def await_a_sentinel(items):
    return [items.get() for _ in range(2)]


def lacks_a_sentinel_after_killing_a_probe():
    probe = forking.Process(target=time.sleep, args=[300])
    probe.start()
    probe.kill()
    probe.join()
    items = forking.Queue()
    worker = forking.Process(target=await_a_sentinel, args=[items])
    worker.start()
    items.put(1)
    worker.join()


def load_model(ready):
    with contextlib.suppress(OSError):
        os.stat("/no/such/model")
        ready.set()


def thread_swallows_its_error():
    ready = threading.Event()
    start(load_model, ready)
    ready.wait()


def worker_swallows_its_error():
    ready = forking.Event()
    forking.Process(target=load_model, args=(ready,)).start()
    ready.wait()


def prefetch(batches):
    batches.put(1)


def forgets_to_start():
    batches = queue.Queue()
    threading.Thread(target=prefetch, args=(batches,))
    batches.get()


def is_fed_by_a_timer():
    batches = queue.SimpleQueue()
    signal.signal(signal.SIGALRM, lambda *_: prefetch(batches))
    batches.get()


def serves_as_a_manager():
    class Jobs(multiprocessing.managers.BaseManager):
        pass

    batches = queue.Queue()
    Jobs.register("submit", lambda: prefetch(batches))
    start(Jobs("socket").get_server().serve_forever)
    batches.get()


def loads_slowly():
    ready = threading.Event()
    threading.Timer(200, load_model, (ready,)).start()
    ready.wait()


def skips_an_item():
    decoded = {}
    executor = concurrent.futures.ThreadPoolExecutor(1)
    executor.submit(decoded.update, {0: "cat"})
    index, waited = 1, 0
    while index not in decoded:
        time.sleep(0.01)
        waited += 0.01


def watches_a_folder():
    seen = set()
    while True:
        for name in set(os.listdir(".")) - seen:
            seen.add(name)
        time.sleep(0.05)


def follows_a_file():
    with tempfile.TemporaryFile() as requests:
        while True:
            if not requests.readline():
                time.sleep(0.05)


def cycles_over_nothing():
    epoch = 0
    while True:
        for _ in []:
            return
        epoch += 1


def produce_batches(batches, number=0):
    while True:
        number += 1
        if number % 100_000 == 0:
            batches.put(number)


def cycles_beside_a_producer():
    forking = multiprocessing.get_context("fork")
    forking.Process(target=produce_batches, args=[forking.Queue()]).start()
    cycles_over_nothing()


def meets_the_other():
    with open("meeting") as fifo:
        fifo.read()


def logs_and_meets():
    print("x" * 200_000, flush=True)
    with open("meeting", "w") as fifo:
        fifo.write("here")


def sleeps():
    time.sleep(200)


def read_in_turn(*jobs):
    os.mkfifo("meeting")
    children = [
        subprocess.Popen([sys.executable, "-B", __file__, job], stdout=subprocess.PIPE) for job in jobs
    ]
    for child in children:
        child.communicate()


def reads_the_wrong_child_first():
    read_in_turn("meets_the_other", "logs_and_meets")


def reads_a_slow_child_first():
    read_in_turn("sleeps", "logs_and_meets")


run_named(globals())
