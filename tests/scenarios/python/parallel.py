"""Threads that reach the recorder's Python hooks at one moment, as they do with no GIL."""

import concurrent.futures
import contextlib
import ctypes
import importlib
import multiprocessing.pool
import queue
import signal
import sys
import threading

THREADS = 4
together = threading.Barrier(THREADS)


def in_threads(target, count=THREADS):
    threads = [threading.Thread(target=target) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def fresh_locks():
    """Each is first taken by all the threads at once."""

    def take_all():
        together.wait()
        for lock in locks:
            with lock:
                pass

    for _ in range(10):
        locks = [kind() for _ in range(1000) for kind in (threading.Lock, threading.RLock)]
        in_threads(take_all)


def deadlock_after_contention():
    first, second = threading.Lock(), threading.RLock()
    both_hold_one = threading.Barrier(2)
    items = queue.Queue(2)

    def contend():
        together.wait()
        for item in range(3000):
            with first, second:
                items.put(item)
            items.get()

    def forwards():
        with first:
            both_hold_one.wait()
            second.acquire()

    def backwards():
        with second:
            both_hold_one.wait()
            first.acquire()

    in_threads(contend)
    threading.Thread(target=forwards).start()
    backwards()


def fail_together():
    together.wait()
    raise ValueError("bad shard")


def failures_are_asked_for():
    """One exception is raised again in several threads, each time with another context."""

    def ask(future):
        try:
            raise KeyError
        except KeyError:
            with contextlib.suppress(ValueError):
                future.result()

    with concurrent.futures.ThreadPoolExecutor(3 * THREADS) as pool:
        for _ in range(200):
            futures = [pool.submit(fail_together) for _ in range(THREADS)]
            list(pool.map(ask, futures * 2))


def fail_futures_beside(change, exception_now):
    def keep_changing():
        while not is_done.is_set():
            change()

    is_done = threading.Event()
    changer = threading.Thread(target=keep_changing)
    changer.start()
    for _ in range(30_000):
        future = concurrent.futures.Future()
        future.set_exception(exception_now())
        future.exception()
    is_done.set()
    changer.join()


def catcher_returns_meanwhile():
    """Its frame is in the traceback, and another function's takes that place."""

    def catch():
        try:
            raise ValueError
        except ValueError as error:
            caught[0] = error
        for _ in range(60):
            pass

    def overwrite(a=1.5, b=2.5, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, m=0, n=0, o=0, p=0, q=0):
        pass

    caught = [ValueError()]
    fail_futures_beside(lambda: (catch(), overwrite()), lambda: caught[0])


def traceback_is_trimmed_meanwhile():
    def descend(levels):
        if levels > 0:
            descend(levels - 1)
        raise error.with_traceback(None)

    def raise_again():
        try:
            descend(5)
        except OSError:
            error.__traceback__.tb_next = None
            error.args = (2, error.filename)
            error.filename = str(id(error)) * 2

    error = OSError(2, "gone", "shard")
    fail_futures_beside(raise_again, lambda: error)


def exception_has_no_arguments():
    """As that of a native type which does not call its base's tp_new."""
    make = ctypes.pythonapi.PyType_GenericNew
    make.restype, make.argtypes = ctypes.py_object, [ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p]
    future = concurrent.futures.Future()
    future.set_exception(make(ValueError, None, None))


def exception_has_odd_parts():
    """Each is None, or of a type that the interpreter would not have put there."""
    error = OSError(2, "gone", "shard").with_traceback(None)
    error.filename = error.__cause__ = error.__context__ = None
    group = type("ExceptionGroup", (Exception,), {})
    for exception in (error, group("no list", None), group("empty", []), group("no exception", [None])):
        future = concurrent.futures.Future()
        future.set_exception(exception)
        with contextlib.redirect_stderr(None):
            sys.excepthook(type(exception), exception, None)


def classes_see_no_look_up():
    def watched(base):
        def look_up(self, name):
            names.append(name)
            return base.__getattribute__(self, name)

        return type("Watched", (base,), {"__getattribute__": look_up})

    names = []
    thread = watched(threading.Thread)()
    thread.start()
    thread.join()
    multiprocessing.pool.ApplyResult = watched(multiprocessing.pool.ApplyResult)
    pool = multiprocessing.pool.ThreadPool(1)
    pool.apply_async(int, ("no number",))
    pool.close()
    pool.join()
    print(*map(names.count, ("_name", "_success", "_value")))


def exits_late_in_a_subinterpreter():
    script = """
import codecs, sys
class Codec:
    def __call__(self, name): pass
    def __del__(self, leave=sys.exit, anything=BaseException):
        try: leave(0)
        except anything: pass
codecs.register(Codec())
"""
    interpreters = importlib.import_module(
        "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    )
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, script)
    interpreters.destroy(interpreter)


def threads_die_together():
    threading.excepthook = lambda _: None
    for _ in range(20):
        in_threads(fail_together)


def crowd_grows():
    """The interpreter replaces a function's list of copies while earlier threads are in a native call."""
    libc = ctypes.CDLL(None)
    count = 40
    all_there = threading.Barrier(count)

    def work():
        for _ in range(50):
            libc.pthread_spin_init(ctypes.byref(ctypes.c_int()), 0)
        all_there.wait()

    in_threads(work, count)


signal.alarm(300)
globals()[sys.argv[1]]()
