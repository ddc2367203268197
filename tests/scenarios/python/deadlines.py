"""Threads that will act once enough time has passed, and ones that will not."""

import concurrent.futures
import contextlib
import os
import queue
import signal
import sys
import threading
import time

items, reply = queue.Queue(), concurrent.futures.Future()
stop = threading.Event()


def sends_batch_on_timeout():
    try:
        items.get(timeout=300)
    except queue.Empty:
        reply.set_result(1)


def sends_batch_when_it_is_old():
    began, batch = time.monotonic(), [1]
    while not stop.is_set():
        with contextlib.suppress(queue.Empty):
            batch.append(items.get(timeout=0.05))
        if batch and time.monotonic() - began > 300:
            reply.set_result(batch)


def sleeps_until_deadline():
    began = time.time()
    while True:
        if time.time() - began > 300:
            break
        time.sleep(0.05)
    reply.set_result(1)


def times_out_in_vain():
    while True:
        try:
            items.get(timeout=2)
        except queue.Empty:
            os.getppid()


def only_tries_again():
    while True:
        try:
            items.get(timeout=300)
        except queue.Empty:
            if stop.is_set():
                break


def polls_with_a_timeout():
    began = time.time()
    while True:
        if os.path.exists("never.done"):
            break
        if time.time() - began > 300:
            break
        time.sleep(0.05)


def await_reply(helper):
    threading.Thread(target=helper, daemon=True).start()
    reply.result()


def leave(helper):
    threading.Thread(target=helper).start()


def call(helper):
    helper()


if __name__ == "__main__":
    signal.alarm(300)
    globals()[sys.argv[1]](globals()[sys.argv[2]])
