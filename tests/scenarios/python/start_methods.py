"""Workers that hang, and ones that only look so, under any start method: `start_methods.py JOB METHOD`."""

import multiprocessing
import os
import signal
import sys
import time

context = multiprocessing.get_context(sys.argv[2])


def bounded(target, *arguments):
    signal.alarm(300)
    target(*arguments)


def start(target, *arguments):
    worker = context.Process(target=bounded, args=(target, *arguments))
    worker.start()
    return worker


def decode(_=None):
    os.kill(os.getpid(), signal.SIGKILL)


def pool_loses_a_task():
    context.Pool(1, signal.alarm, (300,)).map(decode, [0])


def give_up(_=None):
    sys.exit("no decoder")


def pool_s_task_exits():
    context.Pool(1, signal.alarm, (300,)).map(give_up, [0])


def evaluate(_):
    raise ValueError("bad shard")


def producer_raises():
    results = context.Queue()
    start(evaluate, results)
    results.get()


def send_weights(results):
    results.put(bytes(1 << 20))


def joins_before_reading():
    results = context.Queue()
    start(send_weights, results).join()


def consume(items):
    while items.get() is not None:
        pass


def forgets_a_sentinel():
    items = context.Queue()
    start(consume, items).join()


def leaves_a_worker_at_exit():
    kept.append(context.Queue())
    start(consume, kept[0])
    kept[0].put(1)
    while not kept[0].empty():
        time.sleep(0.05)
    time.sleep(1)


def update(lock):
    with lock:
        pass


def joins_under_a_lock():
    lock = context.Lock()
    with lock:
        start(update, lock).join()


def await_peers(barrier):
    barrier.wait()


def barrier_is_one_short():
    barrier = context.Barrier(3)
    start(await_peers, barrier)
    await_peers(barrier)


def awaits_work_after_closing_a_pool():
    with context.Pool(2) as pool:
        pool.map(abs, range(4))
    awaits_a_slow_task()


def produce_slowly(items):
    time.sleep(300)
    items.put(None)


def joins_a_consumer_of_a_slow_producer():
    items = context.Queue()
    start(produce_slowly, items)
    start(consume, items).join()


def awaits_a_slow_task():
    context.Pool(2, signal.alarm, (300,)).apply(time.sleep, (300,))


kept = []

if __name__ == "__main__":
    signal.alarm(300)
    globals()[sys.argv[1]]()
