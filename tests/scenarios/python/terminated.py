"""Children that are told to end and do not, and ones that only take their time: `terminated.py JOB`."""

import contextlib
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import threading
import time

forking = multiprocessing.get_context("fork")
is_preempted = threading.Event()


def catch_preemption():
    signal.signal(signal.SIGTERM, lambda *_: is_preempted.set())


def start(task, **options):
    is_ready = forking.Event()
    worker = forking.Process(target=task, args=(is_ready.set,), **options)
    worker.start()
    is_ready.wait()
    return worker


def stop(worker, timeout=None):
    worker.terminate()
    worker.join(timeout)


def await_orders(announce):
    announce()
    threading.Event().wait()


def beat(announce):
    announce()
    while True:
        time.sleep(0.05)


def worker_inherits_the_handler():
    catch_preemption()
    stop(start(await_orders))


def daemon_inherits_the_handler():
    catch_preemption()
    start(beat, daemon=True)


def pool_inherits_the_handler(seconds=0.2):
    catch_preemption()
    is_ready = forking.Event()

    def work(_):
        is_ready.set()
        time.sleep(seconds)

    # The initializer is no task, so the worker is busy whenever the pool ends.
    with forking.Pool(1, work, (None,)):
        is_ready.wait()


def pool_s_worker_goes_on_with_its_task():
    pool_inherits_the_handler(300)


def pause(announce):
    announce()
    while True:
        signal.pause()


def worker_goes_back_to_its_pause():
    catch_preemption()
    stop(start(pause))


def block_signals(announce):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    await_orders(announce)


def worker_blocks_the_signal():
    stop(start(block_signals))


def helper_ignores_the_signal():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    helper = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec cat"], **pipes)
    helper.stdout.readline()
    helper.terminate()
    helper.wait()


def stop_slowly(announce):
    catch_preemption()
    announce()
    # Python runs no handler for a signal that comes just before an endless wait.
    while not is_preempted.is_set():
        time.sleep(0.01)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(300)


def worker_stops_slowly():
    stop(start(stop_slowly))


def look_now_and_then(announce):
    announce()
    while not is_preempted.is_set():
        time.sleep(300)


def worker_has_yet_to_look_at_the_flag():
    catch_preemption()
    worker = start(look_now_and_then)
    time.sleep(0.2)
    stop(worker)


def await_upload(announce):
    upload = threading.Thread(target=sum, args=(iter(time.time, None),))
    announce()
    is_preempted.wait()
    upload.start()
    upload.join()


def worker_waits_for_its_last_work():
    catch_preemption()
    stop(start(await_upload))


def consume_patiently():
    while not is_preempted.is_set():
        with contextlib.suppress(queue.Empty):
            queue.Queue().get(timeout=300)


def await_consumer(announce):
    consumer = threading.Thread(target=consume_patiently)
    consumer.start()
    time.sleep(0.2)
    announce()
    consumer.join()


def worker_s_thread_has_yet_to_look_at_the_flag():
    catch_preemption()
    stop(start(await_consumer))


def worker_has_a_grace_period():
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(300))
    stop(start(await_orders))


def sigkill_is_to_follow():
    catch_preemption()
    stop(start(beat), 300)


if __name__ == "__main__":
    signal.alarm(300)
    os.register_at_fork(after_in_child=lambda: signal.alarm(300))
    globals()[sys.argv[1]]()
