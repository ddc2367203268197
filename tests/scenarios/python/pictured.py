"""Jobs for the tests of the page and the exports. Usage: pictured.py NAME"""

import multiprocessing
import os
import signal
import sys
import threading
import time

# Markup, a Graphviz label's end, SQL, a terminal's escape and a change of direction.
ODD = "</script><img src=x onerror=window.injected=1><!--\"];a->b'); DROP TABLE run;--&amp;\x1b[2J\u202e"


def take_both(first, second, both_started):
    with first:
        both_started.wait()
        with second:  # </script><script>window.injected = 1</script>
            pass


def odd_names():
    take_both.__code__ = take_both.__code__.replace(co_name=ODD)
    locks = [threading.Lock(), threading.Lock()]
    both_started = threading.Barrier(2)
    threading.Thread(target=take_both, args=(*locks, both_started), name=ODD).start()
    take_both(*reversed(locks), both_started)


def refresh_index(lock, is_held):
    with lock:
        is_held.set()
        time.sleep(100)


def load_batch(lock):
    signal.alarm(100)
    with lock:
        pass


def eight_workers():
    lock, is_held = threading.Lock(), threading.Event()
    threading.Thread(target=refresh_index, args=(lock, is_held), daemon=True).start()
    is_held.wait()
    workers = [multiprocessing.get_context("fork").Process(target=load_batch, args=(lock,)) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def await_sleep(pid, tid):
    """Until the thread has slept through several looks, and so is in its wait rather than after the GIL."""
    looks = 0
    while looks < 10:
        time.sleep(0.01)
        with open(f"/proc/{pid}/task/{tid}/stat") as stat:
            looks = looks + 1 if stat.read().rpartition(")")[2].split()[0] == "S" else 0


def hand_over():
    """One lock passes to a thread that waits for it, and one to a process."""
    context = multiprocessing.get_context("fork")
    shared = context.Lock()
    with shared:
        child = context.Process(target=load_batch, args=(shared,))
        child.start()
        await_sleep(child.pid, child.pid)
    child.join()

    private = threading.Lock()
    with private:
        thread = threading.Thread(target=load_batch, args=(private,))
        thread.start()
        await_sleep(os.getpid(), thread.native_id)
    thread.join()
    print(os.getpid(), child.pid, thread.native_id)


def crowd():
    """More processes, stacks and names than a page has room for."""
    for number in range(70):
        if (pid := os.fork()) != 0:
            os.waitpid(pid, 0)
            continue
        lock = threading.Lock()
        lock.acquire()
        for index in range(110):
            scope = {"lock": lock}
            name = f"step_{number}_{index}_" + "x" * 180
            source = f"def {name}(): lock.acquire(timeout=1e-5)\n{name}()"
            exec(compile(source, f"{name}{'y' * 100}.py", "exec"), scope)
        os._exit(0)


signal.alarm(100)
globals()[sys.argv[1]]()
