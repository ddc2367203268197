"""Jobs whose multiprocessing.Queue cannot pickle an item."""

import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time

forking = multiprocessing.get_context("fork")
tasks, results = forking.Queue(), forking.Queue()


def answer():
    results.put(threading.Lock())


def serve():
    while tasks.get():
        answer()


def worker_ends():
    forking.Process(target=lambda: (answer(), results.close(), results.join_thread())).start()
    results.get()


class PickledAtExit:
    def __reduce__(self):
        while not multiprocessing.util.is_exiting():
            time.sleep(0.01)
        raise TypeError("cannot pickle")


def answer_late():
    results.put(PickledAtExit())


def worker_is_exiting():
    forking.Process(target=answer_late).start()
    results.get()


class Wrapper:
    def __reduce__(self):
        return self.inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def item_recurses():
    results.put(Wrapper())
    results.get()


def worker_idles():
    forking.Process(target=serve).start()
    tasks.put(1)
    results.get()


def worker_goes_on():
    forking.Process(target=lambda: (answer(), time.sleep(300))).start()
    results.get()


def makes_do():
    answer()
    results.put(1)
    results.get()


def drops_many_then_raises():
    sys.stderr = open("errors.log", "w")  # noqa: SIM115
    for _ in range(1100):
        answer()
    makes_do()
    raise ValueError("no results")


if __name__ == "__main__":
    signal.alarm(300)
    os.register_at_fork(after_in_child=lambda: signal.alarm(300))
    globals()[sys.argv[1]]()
