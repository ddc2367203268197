"""Counting semaphores that run out for good, and ones that only look so."""

import concurrent.futures
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time

forking = multiprocessing.get_context("fork")
slots = (forking if sys.argv[2] == "processes" else threading).Semaphore(2)


def start(target, *arguments):
    kind = forking.Process if sys.argv[2] == "processes" else threading.Thread
    worker = kind(target=target, args=arguments, daemon=True)
    worker.start()
    return worker


def fetch(is_cached):
    slots.acquire()
    if is_cached:
        return
    time.sleep(0.001)
    slots.release()


def upload():
    with slots:
        time.sleep(0.001)


def leak_all():
    for is_cached in (False, True, False, True):
        upload()
        fetch(is_cached)


def alone():
    leak_all()
    upload()


def comes_round_again():
    for number in range(9):
        slots.acquire()
        if number % 3 == 1:
            continue
        slots.release()


def keepers_end():
    for is_cached in (False, True, True):
        start(fetch, is_cached).join()
    start(upload).join()


def after_many_threads():
    start(fetch, True).join()
    for _ in range(600):
        start(upload).join()
    keepers_end()


def after_failed_attempts():
    with slots:
        fetch(False)
        with slots:
            assert not slots.acquire(False) and not slots.acquire(timeout=0.001)
    alone()


def in_a_pool():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(fetch, [False, True] * 8))


def serve():
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    listener.accept()


def in_a_server():
    start(leak_all).join()
    start(upload)
    serve()


def check_out():
    slots.acquire()


def query(is_empty):
    check_out()
    if not is_empty:
        slots.release()


def through_a_helper():
    query(False)
    query(True)
    query(True)
    upload()


def take_and_raise():
    fetch(False)
    check_out()
    check_out()
    raise ValueError("bad shard")


def keeper_raises():
    start(take_and_raise).join()
    upload()


def wait_with_a_place(taken):
    with slots:
        taken.release()
        queue.Queue().get()


def keepers_wait():
    taken = forking.Semaphore(0)
    for _ in range(2):
        start(wait_with_a_place, taken)
        taken.acquire()
    upload()


# ---- Healthy ------------------------------------------------------------------------------------


def hold(taken):
    slots.acquire()
    taken.release()
    time.sleep(300)
    slots.release()


def keepers_are_slow():
    taken = forking.Semaphore(0)
    upload()
    for _ in range(2):
        start(hold, taken)
        taken.acquire()
    upload()


def one_place_is_left():
    taken = forking.Semaphore(0)
    fetch(False)
    fetch(True)
    start(hold, taken)
    taken.acquire()
    upload()


def finish(tasks):
    while True:
        time.sleep(tasks.get())
        slots.release()


def submit(tasks, seconds):
    slots.acquire()
    if seconds is not None:
        tasks.put(seconds)
        return
    slots.release()


def hands_places_over():
    tasks = forking.SimpleQueue()
    start(finish, tasks)
    for seconds in (None, 0, 300, 300, 300):
        submit(tasks, seconds)


def hands_over_after_a_return():
    tasks = forking.SimpleQueue()
    start(finish, tasks)
    for seconds in (None, 300, 300, 300):
        submit(tasks, seconds)


def awaits_a_refill():
    signal.signal(signal.SIGVTALRM, lambda *_: slots.release())
    for _ in range(3):
        slots.acquire()


def hands_its_first_places_over():
    tasks = forking.SimpleQueue()
    start(finish, tasks)
    for _ in range(3):
        submit(tasks, 300)


def gives_back_two_at_once():
    tasks = queue.Queue()
    fetch(False)
    check_out()
    check_out()
    slots.release(2)
    fetch(True)
    start(finish, tasks)
    submit(tasks, 300)
    upload()


def awaits_the_handler():
    signal.signal(signal.SIGTERM, lambda *_: slots.release())
    for _ in range(3):
        slots.acquire()


if __name__ == "__main__":
    signal.alarm(300)
    os.register_at_fork(after_in_child=lambda: signal.alarm(300))
    globals()[sys.argv[1]]()
