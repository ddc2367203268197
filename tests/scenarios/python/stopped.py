"""A job that hangs for good, and has the handlers that a scheduler's jobs have."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path


def save_checkpoint():
    for part in range(35):
        Path("checkpoint").write_text(str(part) * 10000)
        time.sleep(0.1)


def produce(items):
    items.put(1)
    raise ValueError("bad record")


def starves():
    Path("pid").write_text(str(os.getpid()))
    items = queue.Queue()
    threading.Thread(target=produce, args=(items,)).start()
    while True:
        items.get()


def relays_its_input():
    lines = queue.Queue()
    threading.Thread(target=lambda: lines.put(sys.stdin.readline())).start()
    lines.get()


def runs_a_command():
    """As `uv run` does: one thread has an event loop, and the main one joins it."""
    subprocess.Popen(sys.argv[2:])
    loop = threading.Thread(target=lambda: socket.create_server(("127.0.0.1", 0)).accept())
    loop.start()
    loop.join()


def saves_and_exits():
    signal.signal(signal.SIGTERM, lambda number, _: save_checkpoint() or sys.exit(128 + number))
    starves()


def saves_and_succeeds():
    signal.signal(signal.SIGTERM, lambda *_: save_checkpoint() or sys.exit(0))
    starves()


def catches_ctrl_c():
    with contextlib.suppress(KeyboardInterrupt):
        starves()


def has_a_watchdog():
    def watch():
        signal.sigwait([signal.SIGTERM])
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=watch).start()
    Path("pid").write_text(str(os.getpid()))
    writer = subprocess.Popen(["yes"], stdout=subprocess.PIPE)
    writer.wait()


def awaits_a_stop():
    threading.Event().wait()


def serves_until_ctrl_c():
    Path("pid").write_text(str(os.getpid()))
    requests = queue.Queue()
    worker = threading.Thread(target=requests.get)
    worker.start()
    with contextlib.suppress(KeyboardInterrupt):
        worker.join()
    requests.put(None)


def recovers_and_is_warned():
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.signal(signal.SIGALRM, give_up)
    with contextlib.suppress(TimeoutError):
        starves()
    save_checkpoint()
    signal.raise_signal(signal.SIGUSR1)


def shows_its_handlers():
    """Native code sees the interpreter's one handler on every signal, and can chain to it or put it back."""
    libc = ctypes.CDLL(None)
    libc.signal.restype = ctypes.c_void_p

    def handler_of(number):
        action = (ctypes.c_void_p * 32)()
        libc.sigaction(number, None, action)
        return action[0]

    for number in (signal.SIGTERM, signal.SIGWINCH):
        signal.signal(number, lambda number, _: print(number))
    assert handler_of(signal.SIGTERM) == handler_of(signal.SIGINT) == handler_of(signal.SIGWINCH)
    saved = libc.signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_IGN))
    assert saved == handler_of(signal.SIGWINCH)
    libc.signal(signal.SIGTERM, ctypes.c_void_p(saved))
    assert handler_of(signal.SIGTERM) == saved
    signal.raise_signal(signal.SIGTERM)
    faulthandler.register(signal.SIGTERM, chain=True)
    signal.raise_signal(signal.SIGTERM)


def dumps_its_stacks():
    faulthandler.register(signal.SIGUSR1)
    starves()


def give_up(*_):
    raise TimeoutError


def recovers_and_fails_otherwise():
    signal.signal(signal.SIGUSR1, give_up)
    multiprocessing.get_context("fork").Process(target=threading.Event().wait, daemon=True).start()
    try:
        starves()
    except TimeoutError:
        save_checkpoint()
    raise KeyError("loss")


def recovers_and_crashes():
    signal.signal(signal.SIGUSR1, give_up)
    with contextlib.suppress(TimeoutError):
        starves()
    save_checkpoint()
    save_checkpoint()
    ctypes.string_at(0)


def outlive(parent):
    while os.getppid() == parent:
        time.sleep(0.05)
    raise BrokenPipeError


def dies_before_its_worker():
    multiprocessing.get_context("fork").Process(target=outlive, args=(os.getpid(),)).start()
    os.kill(os.getpid(), signal.SIGKILL)


globals()[sys.argv[1]]()
