"""Jobs that make no progress for reasons that no lock explains."""

import asyncio
import concurrent.futures
import ctypes
import faulthandler
import fcntl
import importlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_sharer
import os
import pathlib
import queue
import signal
import socket
import subprocess
import sys
import threading
import time

from stall_parts import (
    beat,
    begin,
    consume,
    consume_in_loop,
    feed_workers,
    forking,
    run_named,
    start,
    watch_load,
    works_in_steps,
    write_shard,
)

unread = []
is_importing, has_forked = threading.Event(), threading.Event()


def decode(index):
    if index == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return index


def pool_loses_task():
    with forking.Pool(2) as pool:
        pool.map(decode, range(8), chunksize=1)


def produce_until_error(items):
    items.put(1)
    raise ValueError("corrupt record")


def producer_raises():
    items = queue.Queue()
    start(produce_until_error, items)
    consume(items)


def producer_raises_beside_heartbeat():
    start(beat)
    producer_raises()


def consume_patiently(items):
    while True:
        try:
            items.get(timeout=0.1)
        except queue.Empty:
            continue


def producer_raises_while_polled():
    items = queue.Queue()
    start(produce_until_error, items)
    consume_patiently(items)


def worker_raises():
    items = forking.Queue()
    forking.Process(target=produce_until_error, args=(items,)).start()
    consume(items)


def produce_without_sentinel(items):
    items.put(1)


def producer_returns():
    items = queue.Queue()
    start(produce_without_sentinel, items)
    consume(items)


def task_never_done():
    items = queue.Queue()
    start(consume, items)
    items.put(1)
    items.join()


def task_never_done_after_sharing():
    """As a DataLoader's worker does with each batch."""
    multiprocessing.resource_sharer.DupFd(1)
    task_never_done()


def barrier_short_of_one():
    barrier = threading.Barrier(3)
    start(barrier.wait)
    barrier.wait()


def start_logger():
    start(consume, queue.Queue(), daemon=False)


def put_large_result(results):
    results.put(bytes(1 << 20))


def producer_raises_beside_sleeper():
    start(lambda: time.sleep(300))
    producer_raises()


def worker_returns():
    items = forking.Queue()
    forking.Process(target=produce_without_sentinel, args=(items,)).start()
    consume(items)


def preload_backend():
    import slow_backend  # noqa: F401


def forks_during_import():
    with open("slow_backend.py", "w") as source:
        source.write("import __main__\n__main__.is_importing.set()\n__main__.has_forked.wait()\n")
    sys.path.insert(0, os.getcwd())
    start(preload_backend)
    is_importing.wait()
    worker = forking.Process(target=importlib.import_module, args=("slow_backend",))
    worker.start()
    has_forked.set()
    worker.join()


def reads_holding_the_gil():
    reader, writer = os.pipe()

    def feed():
        time.sleep(0.3)
        os.write(writer, b"x")

    # It goes on until it is the one that comes first.
    while True:
        start(feed)
        ctypes.PyDLL(None).read(reader, ctypes.create_string_buffer(1), 1)


def sleeper_on_event_is_terminated():
    stop = forking.Event()
    worker = forking.Process(target=stop.wait)
    worker.start()
    while stop._cond._sleeping_count.get_value() == 0:
        time.sleep(0.01)
    with stop._cond:  # it has let go of this
        worker.terminate()
    worker.join()
    stop.set()


def result_under_lock():
    lock = threading.Lock()
    with lock:
        concurrent.futures.ThreadPoolExecutor(1).submit(write_shard, lock).result()


def put_under_lock():
    lock, items = threading.Lock(), queue.Queue(1)
    has_taken, is_locked = threading.Event(), threading.Event()

    def take_then_write():
        items.get()
        has_taken.set()
        is_locked.wait()
        write_shard(lock)
        items.get()

    start(beat)
    start(take_then_write)
    items.put(0)
    has_taken.wait()
    with lock:
        is_locked.set()
        items.put(1)
        items.put(2)


def lock_files(both_hold_one, *names):
    with open(names[0], "w") as first, open(names[1], "w") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        both_hold_one.wait()
        fcntl.flock(second, fcntl.LOCK_EX)


def merge_index(barrier):
    lock_files(barrier, "index.lock", "vocabulary.lock")


def crosses_file_locks():
    barrier = forking.Barrier(2)
    forking.Process(target=merge_index, args=(barrier,)).start()
    lock_files(barrier, "vocabulary.lock", "index.lock")


def join_before_get():
    results = forking.Queue()
    worker = forking.Process(target=put_large_result, args=(results,))
    worker.start()
    worker.join()


def exit_with_a_full_queue():
    unread.append(forking.Queue())
    put_large_result(unread[0])


def poll_child_with_full_pipe():
    child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
    while child.poll() is None:
        time.sleep(0.02)


def daemon_keeps_output():
    subprocess.run(["sh", "-c", "sleep 300 &"], stdout=subprocess.PIPE)


def sentinel_forgotten():
    tasks = forking.SimpleQueue()
    worker = forking.Process(target=consume, args=(tasks,))
    worker.start()
    worker.join()


def submit_in_child(executor):
    executor.submit(int).result()


def executor_after_fork():
    executor = concurrent.futures.ThreadPoolExecutor(1)
    executor.submit(int).result()
    worker = forking.Process(target=submit_in_child, args=(executor,))
    worker.start()
    worker.join()


def wait_for_baton():
    while not os.path.exists("never.done"):
        time.sleep(0.05)


def stirs_beside_a_stuck_thread():
    """Writes once, when it is told to."""
    signal.signal(signal.SIGUSR1, lambda *_: pathlib.Path("report").write_bytes(bytes(1 << 20)))
    start(wait_for_baton).join()


def idle():
    while True:
        time.sleep(300)


def idle_until(stop):
    while not stop.wait(0.01):
        pass


def polls_beside_idlers():
    start(idle)
    start(idle_until, threading.Event())
    wait_for_baton()


def polls_beside_heartbeat():
    start(beat)
    wait_for_baton()


def spins_beside_heartbeat():
    start(beat)
    spin_on_event()


def producer_returns_beside_idler():
    start(idle)
    producer_returns()


def import_joins_an_importer():
    with open("slow_backend.py", "w") as source:
        source.write("import __main__\n__main__.start(__main__.preload_backend).join()\n")
    sys.path.insert(0, os.getcwd())
    importlib.import_module("slow_backend")


def await_subtask(pool):
    pool.submit(int).result()


def task_awaits_subtask():
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(await_subtask, pool).result()


def compute(pool, tasks):
    results = queue.Queue()
    for task in tasks:
        pool.submit(task).add_done_callback(results.put)
    return results.get()


def task_awaits_subtask_at_a_queue():
    def compute_inside():
        compute(pool, [int])

    pool = concurrent.futures.ThreadPoolExecutor(1)
    compute(pool, [compute_inside])


def raises_beside_a_server():
    start(lambda: socket.create_server(("127.0.0.1", 0)).accept(), daemon=False)
    raise RuntimeError("loss is NaN")


def report_progress(lock, figures):
    while True:
        with lock:
            seen = dict(figures)
        print(seen, file=sys.stderr)
        time.sleep(0.1)


def task_never_done_beside_monitor():
    start(report_progress, threading.Lock(), {})
    task_never_done()


def sentinel_forgotten_beside_heartbeat():
    start(beat)
    sentinel_forgotten()


def give_up(_):
    sys.exit("bad file")


def pool_s_task_exits():
    forking.Pool(1).map(give_up, [0])


def spin_on_event():
    ready = threading.Event()
    while not ready.is_set():
        pass


def spin_beside_idle_workers():
    tasks = forking.Queue()
    for _ in range(3):
        forking.Process(target=consume_patiently, args=(tasks,), daemon=True).start()
    spin_on_event()


def producer_returns_beside_heartbeat():
    start(beat)
    producer_returns()


def consume_until_error(items):
    items.get()
    raise ValueError("corrupt record")


def sleep_long(_):
    time.sleep(300)


def consumer_raises_beside_sleeper_of_its_line():
    feed_workers(consume_until_error, sleep_long)


def update_metrics(lock, loss):
    lock.acquire()
    if loss is None:
        return
    lock.release()


def leak_then_poll(lock, has_leaked):
    update_metrics(lock, None)
    has_leaked.set()
    while not os.path.exists("never.done"):
        print("waiting", file=sys.stderr, flush=True)
        time.sleep(0.1)


def holder_returns():
    lock, has_leaked = threading.Lock(), threading.Event()
    start(leak_then_poll, lock, has_leaked)
    has_leaked.wait()
    write_shard(lock)


def leak_then_work(lock, has_leaked):
    update_metrics(lock, None)
    has_leaked.set()
    for step in range(10**9):
        sum(number * step for number in range(1000))


def holder_returns_and_works_on():
    lock, has_leaked = threading.Lock(), threading.Event()
    start(leak_then_work, lock, has_leaked)
    has_leaked.wait()
    write_shard(lock)


def holder_is_back_in_its_pool():
    lock, pool = threading.Lock(), concurrent.futures.ThreadPoolExecutor(1)
    start(beat)
    pool.submit(begin, lock).result()
    write_shard(lock)


def holder_exits_beside_heartbeat():
    lock = threading.Lock()
    start(beat)
    start(begin, lock).join()
    lock.acquire()


def holder_exits_beside_work():
    lock = threading.Lock()
    start(works_in_steps)
    start(update_metrics, lock, None).join()
    lock.acquire()


def leaks_to_itself_beside_heartbeat():
    lock = threading.Lock()
    start(beat)
    update_metrics(lock, None)
    update_metrics(lock, 1)


def start_logger_beside_heartbeat():
    start(beat)
    start_logger()


def start_heartbeat():
    start(beat, daemon=False)


def beat_slowly(stop):
    while not stop.wait(2):
        print("alive", file=sys.stderr, flush=True)


def start_slow_heartbeat():
    start(beat_slowly, threading.Event(), daemon=False)


def consume_very_patiently(items):
    while True:
        try:
            items.get(timeout=2)
        except queue.Empty:
            continue


def start_patient_logger():
    start(consume_very_patiently, queue.Queue(), daemon=False)


def start_watcher_and_train():
    start(watch_load, daemon=False)
    time.sleep(1)


async def produce_in_loop(items):
    await asyncio.sleep(0.01)
    items.put(1)


async def save_under(lock):
    with lock:
        await asyncio.sleep(0.01)


def coroutine_blocks_its_producer():
    async def run(items):
        await asyncio.gather(produce_in_loop(items), consume_in_loop(items))

    start(beat)
    asyncio.run(run(queue.Queue()))


def coroutines_share_a_lock():
    async def run(lock):
        await asyncio.gather(save_under(lock), save_under(lock))

    asyncio.run(run(threading.Lock()))


def await_termination():
    start(consume, queue.Queue())
    threading.Event().wait()


def later_rank_loses_its_producer():
    ranks = [
        subprocess.Popen(
            [sys.executable, "-B", __file__, job], env=os.environ | {"RANK": rank, "WORLD_SIZE": "2"}
        )
        for rank, job in (("0", "await_termination"), ("1", "producer_raises"))
    ]
    for rank in ranks:
        rank.wait()


def await_orders(orders):
    orders.wait()


def joins_thread_beside_handlers_that_end_no_wait():
    faulthandler.register(signal.SIGUSR1)
    signal.signal(signal.SIGHUP, print)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    asyncio.run(asyncio.sleep(0))
    start(await_orders, threading.Event()).join()


def handles_segfaults():
    signal.signal(signal.SIGSEGV, print)
    ctypes.string_at(0)


if __name__ == "__main__":
    run_named(globals())
