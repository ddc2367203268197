"""Jobs that are stuck though they never stand still, and ones that only look so."""

import os
import queue
import socket
import threading
import time

from stall_parts import run_named, start


def read_shards(items):
    items.put(1)
    raise OSError("bad shard")


def complain(log):
    print("waiting for data", file=log, flush=True)


def await_batches(items):
    with open(os.devnull, "w") as log:
        while True:
            try:
                items.get(timeout=0.05)
            except queue.Empty:
                complain(log)


def reports_that_it_waits():
    items = queue.Queue()
    start(read_shards, items)
    await_batches(items)


def has_another_producer():
    items = queue.Queue()
    start(read_shards, items)
    start(lambda: time.sleep(300) or items.put(2))
    await_batches(items)


def accepts_more_producers():
    items = queue.Queue()
    start(read_shards, items)
    start(lambda: socket.create_server(("127.0.0.1", 0)).accept())
    await_batches(items)


def refresh_token(daemon=False):
    timer = threading.Timer(0.05, refresh_token, (daemon,))
    timer.daemon = daemon
    timer.start()


def fails_beside_a_timer():
    refresh_token()
    raise ValueError("loss is NaN")


def fails_beside_a_daemon_timer_and_an_upload():
    refresh_token(daemon=True)
    for seconds in (1.2, 300):
        start(time.sleep, seconds, daemon=False)
    raise ValueError("loss is NaN")


def leaves_a_timer_in_charge():
    refresh_token()


run_named(globals())
