"""Uses of multiprocessing.Pool that hang, and ones that only look so: `pools.py JOB [METHOD [CODE]]`."""

import asyncio
import concurrent.futures
import importlib
import multiprocessing
import multiprocessing.pool
import os
import queue
import signal
import sys
import threading
import time

context = multiprocessing.get_context(sys.argv[2] if sys.argv[2:] else "fork")


class ShardError(Exception):
    def __init__(self, shard, reason):
        super().__init__(f"{shard}: {reason}")


def read_shard(shard):
    raise ShardError(shard, "corrupt")


def exception_cannot_be_unpickled():
    context.Pool(2).map(read_shard, range(4))


def store(_):
    raise OSError("disk full")


def callback_raises():
    pool = context.Pool(2)
    pool.map_async(time.sleep, [0.1], callback=store)
    pool.apply_async(time.sleep, (0.2,))
    pool.close()
    pool.join()


def callback_awaits_its_pool():
    def follow_up(result):
        pool.apply(abs, (result,))

    pool = context.Pool(2)
    pool.apply_async(abs, (1,), callback=follow_up).get()


def callback_needs_the_waiter_s_lock():
    def count(_):
        with lock:
            pass

    pool, lock = context.Pool(2), threading.Lock()
    with lock:
        results = [pool.apply_async(abs, (number,), callback=count) for number in range(3)]
        results[-1].get()


def tasks_await_their_pool():
    def await_subtask(number):
        pool.apply(abs, (number,))

    pool = multiprocessing.pool.ThreadPool(2)
    pool.map(await_subtask, range(4))


def load_model():
    time.sleep(0.05)
    raise RuntimeError("no device")


def initializer_raises():
    context.Pool(2, load_model).map(abs, range(4))


def lacks_main_guard():
    context.Pool(2).map(abs, range(4))


def callback_is_slow():
    pool = context.Pool(2)
    results = [pool.apply_async(abs, (n,), callback=lambda _: time.sleep(300)) for n in range(3)]
    results[-1].get()


def callback_awaits_another_pool():
    first, second = context.Pool(1), context.Pool(1)
    first.apply_async(abs, (1,), callback=lambda _: second.apply(time.sleep, (300,))).get()


def another_pool_is_broken():
    broken, sound = context.Pool(1), context.Pool(1)
    broken.apply_async(abs, (1,), callback=store)
    sound.apply(time.sleep, (300,))


def take_a_device(devices):
    if not devices.acquire(False):
        load_model()


def one_worker_starts():
    context.Pool(2, take_a_device, (context.Semaphore(1),)).apply(time.sleep, (300,))


def connect(ready_at):
    if time.time() < ready_at:
        load_model()


def starts_fail_for_a_moment():
    context.Pool(2, connect, (time.time() + 0.5,)).apply(time.sleep, (300,))


weights_ready = threading.Event()


def await_weights(_=None):
    weights_ready.wait()


def task_awaits_its_copy_of_an_event():
    pool = context.Pool(2)
    weights_ready.set()
    pool.map(await_weights, range(2))


def executor_s_task_awaits_an_event():
    concurrent.futures.ProcessPoolExecutor(1, context).submit(await_weights).result()


def thread_s_task_awaits_an_event():
    multiprocessing.pool.ThreadPool(1).apply(await_weights)


def one_task_waits_and_one_sleeps():
    pool = multiprocessing.pool.ThreadPool(2)
    pool.apply_async(lambda: time.sleep(300) or weights_ready.set())
    pool.apply(await_weights)


def hangs_long_after_a_pool_was_closed():
    with context.Pool(2) as pool:
        pool.map(abs, range(4))
    lock = threading.Lock()
    for _ in range(5000):
        with lock:
            pass
    thread_s_task_awaits_an_event()


loops = []


def start_io_loop():
    loops.append(asyncio.new_event_loop())
    threading.Thread(target=loops[-1].run_forever, daemon=True).start()


def read_remote(seconds):
    return asyncio.run_coroutine_threadsafe(asyncio.sleep(seconds), loops[-1]).result()


def task_awaits_its_parent_s_loop():
    start_io_loop()
    read_remote(0)
    context.Pool(1).apply(read_remote, (0,))


def task_awaits_its_own_loop():
    start_io_loop()
    read_remote(0)
    context.Pool(1, start_io_loop).apply(read_remote, (300,))


def is_used_in_an_import():
    importlib.import_module("pool_on_import")


def skip_shard(shard, leave):
    if shard == 5:
        exec(leave)


def task_exits():
    context.Pool(2).starmap(skip_shard, [(shard, sys.argv[3]) for shard in range(10)])


def score(scores):
    scores.put(0.9)


def child_fills_its_copy_of_a_queue():
    scores = queue.Queue()
    context.Process(target=score, args=[scores]).start()
    scores.get()


if __name__ == "__main__" or sys.argv[1] == "lacks_main_guard":
    signal.alarm(300)
    os.register_at_fork(after_in_child=lambda: signal.alarm(300))
    globals()[sys.argv[1]]()
