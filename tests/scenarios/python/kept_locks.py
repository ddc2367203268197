"""Locks that a program, a built-in object or a function that has returned keeps: `kept_locks.py JOB`."""

import fcntl
import io
import os
import signal
import subprocess
import threading
import time

from stall_parts import forking, run_named, start, write_shard


def lock_index():
    index = os.open("index.lock", os.O_RDWR | os.O_CREAT)
    fcntl.flock(index, fcntl.LOCK_EX)
    return index


def start_sidecar(command, index):
    subprocess.Popen(command, pass_fds=[index])


def leave_the_lock_to(*command):
    index = lock_index()
    start_sidecar(command, index)
    os.close(index)
    lock_index()


def program_inherits_a_file_lock():
    leave_the_lock_to("sleep", "300")


def wrapped_program_inherits_a_file_lock():
    leave_the_lock_to("env", "sh", "-c", "sleep 300 &")


def compact(lock, both_hold):
    with lock:
        both_hold.wait()
        lock_index()


def crosses_a_file_lock_with_another():
    lock, both_hold = forking.Lock(), forking.Barrier(2)
    forking.Process(target=compact, args=[lock, both_hold]).start()
    lock_index()
    both_hold.wait()
    write_shard(lock)


def find_entry(lock, key):
    lock.acquire()
    if key is None:
        return
    lock.release()


def joins_after_a_leak():
    lock = threading.Lock()
    find_entry(lock, None)
    start(write_shard, lock).join()


def check_out(lock, is_free=True):
    lock.acquire()
    if is_free:
        return
    lock.release()


def move(source, target, both_hold):
    check_out(source)
    both_hold.wait()
    check_out(target)
    target.release()
    source.release()


def crosses_locks_through_a_helper():
    first, second, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(2)
    start(move, second, first, both_hold)
    move(first, second, both_hold)


def add_up(total, part, both_hold):
    with total.get_lock():
        both_hold.wait()
        total.value += part.value


def crosses_values():
    first, second, both_hold = forking.Value("i"), forking.Value("i"), forking.Barrier(2)
    forking.Process(target=add_up, args=[second, first, both_hold]).start()
    add_up(first, second, both_hold)


class SlowDisk(io.RawIOBase):
    def __init__(self):
        self.has_begun = threading.Event()

    def writable(self):
        return True

    def write(self, data):
        self.has_begun.set()
        time.sleep(300)
        return len(data)


def log(file):
    file.write(b"step")
    file.flush()


def forks_during_a_write():
    file = io.BufferedWriter(SlowDisk())
    start(log, file)
    file.raw.has_begun.wait()
    worker = forking.Process(target=log, args=[file])
    worker.start()
    worker.join()


def joins_a_queue():
    items = forking.JoinableQueue()
    items.put(1)
    worker = forking.Process(target=lambda: items.get() / 0)
    worker.start()
    items.join()


def apply_step(lock):
    with lock:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(60)


def handler_retakes_a_shared_lock():
    lock = forking.Lock()
    signal.signal(signal.SIGTERM, lambda *_: write_shard(lock))
    apply_step(lock)


def run_trial(has_begun, results):
    has_begun.set()
    time.sleep(60)
    results.put(1)


def awaits_a_worker_that_it_has_terminated():
    has_begun, results = forking.Event(), forking.Queue()
    worker = forking.Process(target=run_trial, args=(has_begun, results))
    worker.start()
    has_begun.wait()
    worker.terminate()
    worker.join()
    results.get()


def fill(results):
    results.put(1)


def awaits_too_much_after_terminating_a_watcher():
    has_begun, results = forking.Event(), forking.Queue()
    watcher = forking.Process(target=run_trial, args=(has_begun, forking.Queue()))
    watcher.start()
    forking.Process(target=fill, args=(results,)).start()
    has_begun.wait()
    watcher.terminate()
    watcher.join()
    results.get()
    results.get()


def move_behind(gate, first, second):
    with gate, first, second:
        pass


def inverts_behind(one_gate, another):
    first, second = threading.Lock(), threading.Lock()
    forward = start(move_behind, one_gate, first, second)
    time.sleep(0.2)
    move_behind(another, second, first)
    forward.join()


def inverts_behind_one_semaphore():
    gate = threading.Semaphore(1)
    inverts_behind(gate, gate)


def inverts_behind_two_semaphores():
    inverts_behind(threading.Semaphore(1), threading.Semaphore(1))


def beside_a_sleeping_fellow(mistake):
    lock = threading.Lock()

    def work(act):
        write_shard(lock)
        if act is None:
            time.sleep(200)
        else:
            act(lock)

    start(work, None)
    start(work, mistake).join()
    write_shard(lock)


def retake(lock):
    with lock:
        write_shard(lock)


def leave_early(lock, is_cached=True):
    if lock.acquire(timeout=5):
        if is_cached:
            return
        lock.release()


def retakes_beside_a_fellow():
    beside_a_sleeping_fellow(retake)


def leaks_beside_a_fellow():
    beside_a_sleeping_fellow(leave_early)


run_named(globals())
