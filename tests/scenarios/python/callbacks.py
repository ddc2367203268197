"""Jobs that a native library calls back: `callbacks.py JOB LIBRARY`."""

import concurrent.futures
import ctypes
import subprocess
import sys
import threading
import time

from stall_parts import forking, run_named, start

library = ctypes.CDLL(sys.argv[2])
callback = ctypes.CFUNCTYPE(None)
cache_lock = threading.Lock()


def look_up():
    with cache_lock:
        pass


def callback_needs_the_caller_s_lock():
    with cache_lock:
        library.call_on_own_thread(callback(look_up))


def callback_is_slow_while_another_needs_the_lock():
    with cache_lock:
        start(look_up)
        library.call_on_own_thread(callback(lambda: time.sleep(200)))


def read_dataset():
    library.call_under_lock(callback(lambda: None))


def callback_awaits_another_user():
    def visit():
        concurrent.futures.ThreadPoolExecutor(1).submit(read_dataset).result()

    library.call_under_lock(callback(visit))


def start_slow_reader():
    def fetch():
        is_inside.set()
        subprocess.run(["sleep", "200"], check=True)

    is_inside = threading.Event()
    start(library.call_under_lock, callback(fetch))
    is_inside.wait()


def another_user_is_slow():
    start_slow_reader()
    read_dataset()


def forks_beside_another_user():
    start_slow_reader()
    worker = forking.Process(target=read_dataset)
    worker.start()
    worker.join()


if __name__ == "__main__":
    run_named(globals())
