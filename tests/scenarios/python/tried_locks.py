"""Loops that try a file lock and sleep, in hangs and in jobs that look so: `tried_locks.py JOB [MODE]`."""

import fcntl
import multiprocessing
import signal
import sqlite3
import sys
import time

spawning = multiprocessing.get_context("spawn")


def try_until_locked(file):
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(0.02)


def gets_the_lock(file):
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def read_index():
    with open("index.lock", "w") as file:
        try_until_locked(file)


def read_records():
    with open("index.lock", "w") as file:
        while not gets_the_lock(file):
            time.sleep(0.02)


def read_index_in_time():
    deadline = time.monotonic() + 300
    with open("index.lock", "w") as file:
        while not gets_the_lock(file) and time.monotonic() < deadline:
            time.sleep(0.02)


def join_one_that(reads):
    child = spawning.Process(target=reads)
    child.start()
    child.join()


def child_inherits_the_lock():
    with open("index.lock", "w") as file:
        try_until_locked(file)
        multiprocessing.get_context("fork").Process(target=multiprocessing.Event().wait).start()
    read_index()


def joins_a_child_under_flock():
    with open("index.lock", "w") as file:
        try_until_locked(file)
        join_one_that(read_index)


def joins_a_child_under_lockf():
    with open("index.lock", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        join_one_that(read_records)


def child_will_give_up():
    with open("index.lock", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        join_one_that(read_index_in_time)


def save_metrics():
    database = sqlite3.connect("study.db", timeout=300)
    database.execute("insert into trials values (1)")
    return database


def begin_trial():
    sqlite3.connect("study.db").executescript(f"pragma journal_mode={sys.argv[2]}; create table trials(loss)")
    return save_metrics()


def joins_a_child_in_a_transaction():
    with begin_trial():
        join_one_that(save_metrics)


def is_slow_in_a_transaction():
    with begin_trial():
        spawning.Process(target=save_metrics).start()
        time.sleep(300)


def download(has_lock):
    with open("index.lock", "w") as file:
        try_until_locked(file)
        has_lock.set()
        time.sleep(300)


def waits_for_a_slow_download():
    has_lock = spawning.Event()
    spawning.Process(target=download, args=(has_lock,)).start()
    has_lock.wait()
    read_index()


signal.alarm(300)
if __name__ == "__main__":
    globals()[sys.argv[1]]()
