"""Runs a job of this file as a cell, in a real Jupyter kernel: `notebook.py JOB`."""

import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from jupyter_client import KernelManager, launcher

batches = queue.Queue()


def decode_row(number):
    if number == 2:
        os.kill(os.getpid(), signal.SIGKILL)


def loses_a_worker():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(decode_row, range(4))


def prefetch():
    batches.put(1)


def outlives_its_producer():
    threading.Thread(target=prefetch).start()
    while True:
        batches.get()


def awaits_a_slow_producer():
    prefetch()
    threading.Timer(200, prefetch).start()
    while True:
        batches.get()


def awaits_its_interruption():
    trial = multiprocessing.get_context("fork").Process(target=decode_row, args=(2,))
    trial.start()
    trial.join()
    threading.Event().wait()


def awaits_a_slow_worker():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(time.sleep, [200])


def run_cell(job):
    manager = KernelManager(transport="ipc", ip="kernel")
    # In this process's group, so that it is killed with it.
    launcher.Popen = lambda command, **options: subprocess.Popen(
        command, **options | {"start_new_session": False}
    )
    manager.start_kernel(env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(60)
    client.execute_interactive(f"import notebook; notebook.{job}()")


if __name__ == "__main__":
    run_cell(sys.argv[1])
