"""Main threads that say, again and again, that they are waiting: `narrated.py JOB`."""

import asyncio
import concurrent.futures
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
import time

from stall_parts import begin, consume, forking, run_named, start, works_in_steps, write_shard


def follow(child):
    began = time.monotonic()
    while child.poll() is None:
        elapsed = time.monotonic() - began
        print(f"transcoding for {elapsed:.1f} s", flush=True)
        time.sleep(0.1)


def polls_a_child_at_a_full_pipe():
    follow(subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE))


def decode(record):
    os._exit(3)


def polls_a_pool_whose_worker_died():
    result = forking.Pool(1).apply_async(decode, [1])
    while not result.ready():
        print(".", end="", flush=True)
        time.sleep(0.1)


def prefetch(send):
    send()
    time.sleep(0.05)
    raise ValueError("corrupt record")


def join_aloud(worker):
    rounds = 0
    while worker.is_alive():
        rounds += 1
        logging.warning("still waiting, round %d", rounds)
        worker.join(0.1)


def joins_a_starved_thread():
    items = queue.Queue()
    start(prefetch, lambda: items.put(1))
    join_aloud(start(consume, items))


def send_results(results):
    results.put(bytes(1 << 20))


def joins_a_worker_at_a_full_queue():
    results = forking.Queue()
    worker = forking.Process(target=send_results, args=[results])
    worker.start()
    join_aloud(worker)


def wait_in_turns(child):
    while True:
        try:
            return child.wait(0.1)
        except subprocess.TimeoutExpired:
            print("transcoding", flush=True)


def times_out_on_a_child_at_a_full_pipe():
    wait_in_turns(subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE))


def get_in_turns(future):
    while True:
        try:
            future.result(0.1)
            break
        except concurrent.futures.TimeoutError:
            print("still waiting", flush=True)


def times_out_on_a_starved_task():
    pool = concurrent.futures.ThreadPoolExecutor(1)

    def fan_out():
        return pool.submit(int).result()

    get_in_turns(pool.submit(fan_out))


def times_out_on_a_working_task():
    get_in_turns(concurrent.futures.ThreadPoolExecutor(1).submit(works_in_steps))


def breaks_once_a_dead_loader_is_ready():
    ready = threading.Event()
    start(prefetch, int)
    while True:
        if ready.wait(0.1):
            break
        print("waiting for the loader", flush=True)


def sifts_futures_of_a_starved_task():
    pending = {concurrent.futures.ThreadPoolExecutor().submit(consume, queue.Queue())}
    while pending:
        done, pending = concurrent.futures.wait(pending, timeout=0.1)
        for future in done:
            future.result()
        print(len(pending), "left", flush=True)


def sifts_threads_that_lack_a_sentinel():
    items = queue.Queue()
    items.put(None)
    threads = [start(consume, items), start(consume, items)]
    while threads:
        threads = [thread for thread in threads if thread.is_alive()]
        time.sleep(0.1)


def flushes_a_dead_thread_s_queue():
    items = queue.Queue()
    items.put(1)
    start(prefetch, int)
    rounds = 0
    while not items.empty():
        rounds += 1
        if rounds % 2 == 0:
            print(items.qsize(), "left", flush=True)
        time.sleep(0.1)


def await_aloud(ready):
    while not ready.wait(0.1):
        print("waiting for the loader", flush=True)


def awaits_a_dead_loader():
    start(prefetch, int)
    await_aloud(threading.Event())


def polls_a_flag_of_a_dead_loader():
    ready = threading.Event()
    start(prefetch, int)
    while not ready.is_set():
        print("waiting for the loader", flush=True)
        time.sleep(0.1)


def polls_a_future_at_an_abandoned_queue():
    items = queue.Queue()
    start(prefetch, lambda: items.put(1))
    future = concurrent.futures.ThreadPoolExecutor().submit(consume, items)
    while not future.done():
        print("training", flush=True)
        time.sleep(0.1)


def take_aloud(items):
    while True:
        try:
            item = items.get(timeout=0.1)
        except queue.Empty:
            print("no batch yet", flush=True)
            continue
        print("step", item, flush=True)


def times_out_at_a_dead_producer_s_queue():
    items = queue.Queue()
    start(prefetch, lambda: items.put(1))
    take_aloud(items)


def log_for_ever():
    logging.basicConfig(format="%(asctime)s %(threadName)s %(message)s")
    while True:
        time.sleep(0.25)
        logging.warning("alive")


class Reader:
    def __init__(self):
        self.clips = queue.Queue()

    def next_clip(self):
        while True:
            try:
                return self.clips.get(timeout=0.5)
            except queue.Empty:
                pass


def times_out_beside_a_thread_that_logs():
    """That thread's objects come and go in memory which this one's dropped values still point to."""
    reader = Reader()
    start(log_for_ever)
    start(prefetch, lambda: reader.clips.put(1))
    for _ in range(1000):
        reader.next_clip()


def retries_a_lock_of_a_dead_thread():
    lock = threading.Lock()
    write_shard(lock)
    start(begin, lock).join()
    while not lock.acquire(timeout=0.1):
        print("waiting for the checkpoint lock", flush=True)


async def tick():
    while True:
        print("alive", flush=True)
        await asyncio.sleep(0.1)


async def fetch(items):
    await items.put(1)
    raise ValueError("corrupt record")


async def train(items):
    while await items.get() is not None:
        pass


def beside_a_ticking_task(*stages):
    async def main():
        items = asyncio.Queue()
        tasks = [asyncio.create_task(stage(items)) for stage in stages]
        ticker = asyncio.create_task(tick())
        await train(items)
        return tasks, ticker

    asyncio.run(main())


def task_dies_beside_a_ticking_one():
    beside_a_ticking_task(fetch)


def task_starves_beside_a_ticking_one():
    beside_a_ticking_task()


def polls_a_sleeping_child():
    follow(subprocess.Popen(["sleep", "300"]))


def joins_a_working_thread():
    join_aloud(start(works_in_steps))


def awaits_a_slow_loader():
    start(time.sleep, 300)
    await_aloud(threading.Event())


def awaits_a_file_from_outside():
    while not os.path.exists("/nonexistent/checkpoint"):
        print("waiting for a checkpoint", flush=True)
        time.sleep(0.1)


def feed_slowly(items):
    while True:
        items.put(1)
        time.sleep(0.25)


def takes_from_a_slow_producer():
    items = queue.Queue()
    start(feed_slowly, items)
    take_aloud(items)


def reports_for_ever():
    start(consume, queue.Queue())
    while True:
        print(os.getloadavg(), file=sys.stderr, flush=True)
        time.sleep(0.1)


class RemoteJob:
    @property
    def finished(self):
        return os.path.exists("/nonexistent/done")

    def done(self):
        return self.finished


def follows_a_remote_job():
    start(int).join()
    job = RemoteJob()
    while not job.finished:
        print("queued", flush=True)
        time.sleep(0.1)


def follows_a_remote_job_after_a_thread_died():
    start(prefetch, int).join()
    job = RemoteJob()
    while not job.done():
        print("queued", flush=True)
        time.sleep(0.1)


def is_paused_until_a_signal():
    resume = threading.Event()
    start(resume.set).join()
    resume.clear()
    signal.signal(signal.SIGUSR1, lambda *_: resume.set())
    await_aloud(resume)


def polls_and_logs_nothing():
    job = RemoteJob()
    while not job.done():
        logging.debug("not yet")
        time.sleep(0.05)


async def fetch_slowly(items):
    while True:
        await asyncio.sleep(0.25)
        await items.put(1)


async def fetch_later(items):
    asyncio.get_running_loop().call_later(300, items.put_nowait, None)


def task_sleeps_beside_a_ticking_one():
    beside_a_ticking_task(fetch_slowly)


def timer_is_set_beside_a_ticking_task():
    beside_a_ticking_task(fetch_later)


run_named(globals())
