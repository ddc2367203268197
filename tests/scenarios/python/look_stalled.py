"""Healthy jobs that look like those of stalls.py."""

import asyncio
import collections
import concurrent.futures
import faulthandler
import hashlib
import itertools
import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_sharer
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import types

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


def serves_beside_heartbeat():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    start(beat)
    while not stop.is_set():
        time.sleep(0.05)


def write_log(log):
    while True:
        print("alive", file=log, flush=True)
        time.sleep(0.2)


def polls_the_size_of_a_heartbeat_s_log():
    with open("beats.log", "w") as log:
        start(write_log, log)
        while os.path.getsize("beats.log") < 1e6:
            time.sleep(0.05)


def awaits_a_heartbeat_s_buffered_output():
    command = [sys.executable, "-B", __file__, "beats_into_a_buffer"]
    subprocess.Popen(command, stdout=subprocess.PIPE).stdout.read(1)


def beats_into_a_buffer():
    def beat_quietly(output):
        while True:
            output.write("alive")
            time.sleep(0.1)

    with open(1, "w", buffering=1 << 20) as output:
        start(beat_quietly, output).join()


def counts():
    total = 0
    while total >= 0:
        total += 1


def counts_in_attribute():
    class Trainer:
        loss = 1.0

        def run(self):
            while self.loss:
                self.loss *= 0.99999999

    Trainer().run()


def counts_in_nested_attribute():
    trainer = types.SimpleNamespace(state=types.SimpleNamespace(step=0))
    while trainer.state.step >= 0:
        time.sleep(0.05)
        trainer.state.step += 1


def sums_in_nested_list():
    metrics = {"loss": [[0.0]]}
    while metrics["loss"][0][0] >= 0:
        time.sleep(0.05)
        metrics["loss"][0][0] += 0.25


def appends_to_text():
    log = types.SimpleNamespace(text="")
    while "done" not in log.text:
        time.sleep(0.05)
        log.text += "."


def advances_a_generator():
    def batches():
        for number in itertools.count():
            yield number >= 0

    source = batches()
    while next(source):
        time.sleep(0.05)


def computes_in_native_code():
    if hasattr(hashlib, "pbkdf2_hmac"):  # it needs OpenSSL
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 2**31 - 1)
    pow(3, 1 << 2**24, (1 << 20000) + 1)


def waits_out_the_time():
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        pass


def keeps_alive():
    start(consume, queue.Queue())
    while True:
        time.sleep(0.1)


def awaits_termination():
    start(consume, queue.Queue())
    threading.Event().wait()


def awaits_its_signal_handler():
    start(consume, queue.Queue())
    os.read(os.pipe()[0], 1)


def polls_for_slow_child():
    child = subprocess.Popen(["sleep", "300"])
    while child.poll() is None:
        time.sleep(0.02)


def produce_slowly(items):
    items.put(1)
    time.sleep(300)


def produce_on_request(items):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    while not multiprocessing.connection.wait([listener], 0.1):
        pass
    items.put(1)


def polls_for_a_listener():
    items = queue.Queue()
    start(produce_on_request, items)
    while items.empty():
        time.sleep(0.05)


def producer_is_slow():
    items = queue.Queue()
    start(produce_slowly, items)
    consume(items)


def hands_a_lock_to_a_thread_that_awaits_a_child():
    def upload():
        subprocess.run(["sleep", "300"], check=False)
        lock.release()

    def save():
        lock.acquire()
        start(upload)

    lock = threading.Lock()
    save()
    lock.acquire()


def counts_in_a_deque_s_second_block():
    counts = collections.deque(range(1000, 1033), maxlen=3)
    while counts:
        time.sleep(0.02)
        counts[-1] += 1


def event_loop_is_idle():
    async def idle():
        await asyncio.Event().wait()

    asyncio.run(idle())


def queue_of_one_is_full():
    items = forking.Queue(1)
    producer = forking.Process(target=items.put, args=(1,))
    producer.start()
    producer.join()
    forking.Process(target=items.put, args=(2,)).start()
    counts()


def consumers_take_turns():
    lock, items = threading.Lock(), queue.Queue()

    def take():
        with lock:
            items.get()

    signal.signal(signal.SIGTERM, lambda *_: items.put(None))
    start(lambda: (time.sleep(0.1), take()))
    take()


def release_after(work, lock):
    work()
    lock.release()


def upload():
    time.sleep(300)


def hands_over_and_ends():
    def submit():
        lock.acquire()
        start(release_after, upload, lock)

    lock = threading.Lock()
    start(submit).join()
    lock.acquire()


def last_reader_releases_the_first_one_s_lock():
    readers, guard, room = [], threading.Lock(), threading.Lock()
    both_read = threading.Barrier(2)

    def read(seconds):
        with guard:
            readers.append(seconds)
            if len(readers) == 1:
                room.acquire()
        both_read.wait()
        time.sleep(seconds)
        with guard:
            readers.pop()
            if not readers:
                room.release()

    write_shard(room)
    first = start(read, 0)
    while not readers:
        time.sleep(0.01)
    start(read, 200)
    first.join()
    write_shard(room)


def hands_over_a_lock_that_it_has_used():
    lock = threading.Lock()
    write_shard(lock)
    lock.acquire()
    start(release_after, counts, lock)
    write_shard(lock)


def hands_over_and_joins_the_waiter():
    lock, pool = threading.Lock(), concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    lock.acquire()
    pool.submit(release_after, upload, lock)
    start(write_shard, lock).join()


def awaits_a_callback_with_a_lock():
    lock, pool = threading.Lock(), concurrent.futures.ThreadPoolExecutor(1)
    uploaded = pool.submit(upload)
    lock.acquire()
    uploaded.add_done_callback(lambda _: lock.release())
    lock.acquire()
    lock.release()


def hands_over_to_a_process():
    gate = forking.Semaphore(1)
    gate.acquire()
    forking.Process(target=release_after, args=(upload, gate)).start()
    waiter = forking.Process(target=gate.acquire)
    waiter.start()
    waiter.join()


def save_checkpoint(lock, is_in_background):
    lock.acquire()
    if is_in_background:
        start(release_after, upload, lock)
        return
    lock.release()


def hands_over_on_an_early_return():
    lock = threading.Lock()
    save_checkpoint(lock, True)
    start(write_shard, lock)
    upload()


def helper_takes_the_lock_for_a_slow_caller():
    lock = threading.Lock()
    start(beat)
    begin(lock)
    start(write_shard, lock)
    upload()


def descend(depth):
    return descend(depth - 1) + sum(range(20)) if depth else 0


def compute_under(lock, has_it):
    lock.acquire()
    has_it.set()
    for step in itertools.count():
        descend(step % 50)
    lock.release()


def holder_works_under_its_lock():
    lock, has_it = threading.Lock(), threading.Event()
    start(lambda: compute_under(lock, has_it))
    has_it.wait()
    write_shard(lock)


def find_locked(locks):
    for lock in locks:
        lock.acquire()
        if lock is locks[-1]:
            return lock
        lock.release()
    return None


def rebuild(locks, has_it):
    lock = find_locked(locks)
    has_it.set()
    for step in itertools.count():
        descend(step % 50)
    lock.release()


def caller_works_under_the_lock_that_it_was_given():
    locks, has_it = [threading.Lock(), threading.Lock()], threading.Event()
    start(rebuild, locks, has_it)
    has_it.wait()
    write_shard(locks[-1])


def read_records(lock):
    lock.acquire()
    yield 1
    lock.release()


def generator_holds_the_lock():
    lock = threading.Lock()
    for _ in read_records(lock):
        start(write_shard, lock)
        upload()


def joins_thread_in_sigwait():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    start(signal.sigwait, [signal.SIGTERM]).join()


def start_server(stopped_by=signal.SIGTERM, **options):
    stop = threading.Event()
    signal.signal(stopped_by, lambda *_: stop.set())
    return start(lambda: stop.wait(), **options)


def joins_thread_that_awaits_the_handler():
    start_server().join()


def joins_thread_that_awaits_ctrl_c():
    start_server(signal.SIGINT).join()


def joins_thread_that_awaits_a_chained_handler():
    server = start_server(signal.SIGINT)
    signal.siginterrupt(signal.SIGINT, False)
    faulthandler.register(signal.SIGINT, chain=True)
    server.join()


def child_joins_thread_that_awaits_an_inherited_handler():
    stop = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
    child = forking.Process(target=lambda: start(lambda: stop.wait()).join())
    child.start()
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    child.join()


def exits_beside_thread_that_awaits_the_handler():
    start_server(daemon=False)


def joins_thread_that_reads_the_handler_s_pipe():
    reader, writer = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(writer, b"x"))
    start(os.read, reader, 1).join()


def child_reads_its_wakeup_pipe():
    def await_ctrl_c():
        reader, writer = os.pipe2(os.O_NONBLOCK)
        os.set_blocking(reader, True)
        signal.set_wakeup_fd(writer)
        os.read(reader, 1)

    child = forking.Process(target=await_ctrl_c)
    child.start()
    child.join()


def leaves_a_thread_in_charge():
    start(beat)
    start(watch_load, daemon=False)


def upload_in_parts():
    for part in range(3000):
        print(part, file=sys.stderr, flush=True)
        time.sleep(0.1)


def exit_waits_for_an_upload():
    start(upload_in_parts, daemon=False)
    time.sleep(1)


def upload_stops_the_heartbeat():
    def report():
        while not stop.wait(0.1):
            print("alive", file=sys.stderr, flush=True)

    stop = threading.Event()
    start(report, daemon=False)
    start(lambda: (upload_in_parts(), stop.set()))


def exit_waits_for_a_last_sleep():
    def report():
        while not stop.is_set():
            time.sleep(300)

    stop = threading.Event()
    start(report, daemon=False)
    time.sleep(0.1)
    stop.set()


def produce_when_ready(items):
    while True:
        print("looking", file=sys.stderr, flush=True)
        time.sleep(0.1)
        if os.path.exists("never.done"):
            items.put(1)


def coroutine_waits_for_a_thread():
    items = queue.Queue()
    start(produce_when_ready, items)
    asyncio.run(consume_in_loop(items))


def one_of_two_consumers_raises():
    def consume_slowly(items):
        if items.get() == 0:
            raise ValueError("corrupt record")
        upload()

    feed_workers(consume_slowly, consume_slowly)


def pool_is_busy():
    with forking.Pool(2) as pool:
        pool.apply(counts)


if __name__ == "__main__":
    run_named(globals() | {"works_in_steps": works_in_steps})
