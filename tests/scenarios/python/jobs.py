"""Small Python jobs. The first argument names one."""

import concurrent.futures
import contextlib
import ctypes
import importlib
import multiprocessing
import os
import queue
import resource
import signal
import sys
import threading
import time
import traceback

buffer_lock = threading.Lock()
weights_lock = threading.RLock()
without_gil, with_gil = ctypes.CDLL(None), ctypes.PyDLL(None)


def start(target, *arguments, **options):
    thread = threading.Thread(target=target, args=arguments, **options)
    thread.start()
    return thread


def say_ready():
    print("ready", flush=True)


def forwards(first, second, meet):
    with first:
        meet()
        with second:
            pass


def backwards(first, second, meet):
    with second:
        meet()
        with first:
            pass


def leave_locked(lock):
    lock.acquire()


def need(lock):
    with lock:
        pass


def thread_cycle():
    meet = threading.Barrier(2).wait
    start(queue.Queue().get, daemon=True)
    actor = start(forwards, buffer_lock, weights_lock, meet, name="actor with a rather long name")
    start(backwards, buffer_lock, weights_lock, meet)
    actor.join()


def process_cycle(method):
    context = multiprocessing.get_context(method)
    shared = (context.Lock(), context.RLock(), context.Barrier(2).wait)
    workers = [context.Process(target=role, args=shared) for role in (forwards, backwards)]
    for worker in workers:
        worker.start()
    workers[0].join()


def join_under_lock():
    leave_locked(buffer_lock)
    start(need, buffer_lock).join()


def relock():
    leave_locked(buffer_lock)
    need(buffer_lock)


def relock_in_signal_handler():
    signal.signal(signal.SIGUSR1, lambda *_: need(buffer_lock))
    with buffer_lock:
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(30)


def relock_in_finalizer():
    class Resource:
        def __del__(self):
            need(buffer_lock)

    with buffer_lock:
        Resource()


def fail_holding(lock):
    leave_locked(lock)
    raise ValueError("corrupt record", 3)


def holder_died():
    start(fail_holding, buffer_lock).join()
    need(buffer_lock)


def condition_restores_depth():
    def wait_at_depth_two():
        leave_locked(weights_lock)
        with weights_lock:
            threading.Condition(weights_lock).wait(0.01)

    start(wait_at_depth_two).join()
    start(time.sleep, 300, daemon=True)
    need(weights_lock)


def held_at_fork():
    is_held = threading.Event()
    start(lambda: (leave_locked(buffer_lock), is_held.set(), time.sleep(300)), daemon=True)
    is_held.wait()
    if os.fork() == 0:
        need(buffer_lock)
    os.wait()


def gil_against_mutex():
    mutex = (ctypes.c_long * 8)()
    is_held = threading.Event()

    def complete_under_mutex():
        without_gil.pthread_mutex_lock(mutex)
        is_held.set()
        while True:
            time.sleep(0.01)

    start(complete_under_mutex)
    is_held.wait()
    with_gil.pthread_mutex_lock(mutex)


def inversion(first=buffer_lock, second=weights_lock):
    is_done = threading.Event()
    other = start(lambda: (is_done.wait(), backwards(first, second, int)))
    forwards(first, second, int)
    is_done.set()
    other.join()


def inversion_of_conditions():
    inversion(threading.Condition(), threading.Condition())


class Stacked(contextlib.ExitStack):
    def __init__(self, lock):
        super().__init__()
        self.lock = lock

    def __enter__(self):
        self.enter_context(self.lock)


def inversion_on_exit_stacks():
    inversion(Stacked(buffer_lock), Stacked(weights_lock))


def ordered_by_join():
    start(forwards, buffer_lock, weights_lock, int).join()
    start(backwards, buffer_lock, weights_lock, int).join()


def addresses_reused():
    is_done = threading.Event()
    locks = [threading.Lock() for _ in range(50)]
    other = start(lambda: (is_done.wait(), [backwards(buffer_lock, lock, int) for lock in locks]))
    for index in range(50):
        forwards(buffer_lock, locks[index], int)
        locks[index] = None
        locks[index] = threading.Lock()
    is_done.set()
    other.join()


def native_inversion_under_gil():
    first, second = (ctypes.c_long * 8)(), (ctypes.c_long * 8)()

    def nest(outer, inner):
        for call in ("lock", "unlock"):
            for mutex in (outer, inner):
                getattr(with_gil, f"pthread_mutex_{call}")(mutex)

    is_done = threading.Event()
    other = start(lambda: (is_done.wait(), nest(second, first)))
    nest(first, second)
    is_done.set()
    other.join()


def results_are_unchanged():
    assert buffer_lock.acquire() and buffer_lock.locked()
    assert not buffer_lock.acquire(False) and not buffer_lock.acquire(timeout=0.001)
    start(buffer_lock.release).join()
    for misuse in (buffer_lock.release, weights_lock.release, lambda: buffer_lock.acquire(False, 1)):
        with contextlib.suppress(RuntimeError, ValueError):
            misuse()
            raise AssertionError(misuse)
    with contextlib.suppress(OverflowError):
        buffer_lock.acquire(timeout=10**400)
        raise AssertionError
    start(queue.Queue().get, daemon=True)
    start(threading.Event().wait, daemon=True)


def idle():
    for wait in (queue.Queue().get, threading.Event().wait, threading.Semaphore(0).acquire):
        start(wait)
    say_ready()
    threading.Event().wait()


def idle_pool():
    pool = multiprocessing.get_context("fork").Pool(3)
    pool.map(time.sleep, [0.05] * 3, 1)
    say_ready()
    threading.Event().wait()


def locks_after_fork():
    def work():
        with buffer_lock:
            pass

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()


# Each call of os.pipe lets go of the subinterpreter's GIL, and takes it again.
ON_TWO_LINES = """
import os
def first(): os.close(os.pipe()[0])
def second(): os.close(os.pipe()[0])
for _ in range(3): first(); second()
"""


def subinterpreter():
    interpreters = importlib.import_module(
        "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    )
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, ON_TWO_LINES)
    interpreters.destroy(interpreter)


def functions_in_turn():
    """Meanwhile other code that has been in a stack is freed."""
    steps = {"lock": buffer_lock}
    exec("".join(f"def step{i}():\n lock.acquire()\n lock.release()\n" for i in range(10)), steps)
    for _ in range(38):
        for _ in range(16):
            exec("weights_lock.acquire(); weights_lock.release()")
        for i in range(10):
            steps[f"step{i}"]()


def take_turns():
    """Prints how often a thread found that it had to sleep for the lock."""
    sleeps = []

    def work():
        for _ in range(30):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            turn = len(sleeps)
            with buffer_lock:
                has_slept = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before
                time.sleep(0.005)
                sleeps.append(has_slept and len(sleeps) > turn)

    for thread in [start(work), start(work)]:
        thread.join()
    print(sum(sleeps))


def terminates_a_pool():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.map(time.sleep, [0.05] * 3, 1)


def keeps_pipes():
    """The library opens the two kinds in different places."""
    kept = []
    for _ in range(60):
        kept.append((multiprocessing.Pipe(), multiprocessing.Pipe(False)))
        time.sleep(0.02)
    os._exit(0)


def waits_holding_a_lock(primitive):
    wait = {"queue": queue.Queue().get, "event": threading.Event().wait}[primitive]
    with buffer_lock:
        start(need, buffer_lock)
        wait()


def busy():
    def work():
        while True:
            forwards(buffer_lock, weights_lock, int)

    for _ in range(3):
        start(work)
    say_ready()


def blocks_with_gil():
    semaphore = (ctypes.c_long * 4)()
    with_gil.sem_init(semaphore, 0, 0)
    with_gil.sem_timedwait(semaphore, (ctypes.c_long * 2)(int(time.time()) + 2, 0))


def native_signal_handler():
    """It posts a semaphore, thousands of times, while the evaluator is entered and left."""
    plugin = ctypes.CDLL(os.environ["TICKING_PLUGIN"])
    plugin.start_ticking()
    while plugin.count_ticks() < 5000:
        sorted(range(200), key=lambda value: value)
    plugin.stop_ticking()


def cuda_call_during_library_scan():
    client = ctypes.PyDLL(os.environ["CUDA_CLIENT"])
    without_gil_client = ctypes.CDLL(os.environ["CUDA_CLIENT"])
    assert without_gil_client.initialize() == 0
    is_scanning, has_called = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    def visit(*_):
        is_scanning.set()
        return has_called.wait()

    run_plugin = client.run_plugin
    scanner = start(without_gil.dl_iterate_phdr, visit, None)
    is_scanning.wait()
    assert run_plugin() == 0
    has_called.set()
    scanner.join()


def many_short_lived_locks():
    for _ in range(70_000):
        forwards(buffer_lock, threading.Lock(), int)


def run_test():
    try:
        fail_holding(buffer_lock)
    except ValueError as error:
        sys.last_value = error


def run_cell():
    try:
        yield fail_holding(buffer_lock)
    except ValueError as error:
        sys.last_value = error


def fails(where):
    if where == "thread":
        threading.excepthook = lambda _: None
        start(fail_holding, threading.Lock()).join()
    elif where == "process":
        worker = multiprocessing.get_context("fork").Process(target=fail_holding, args=(buffer_lock,))
        worker.start()
        worker.join()
    elif where in ("test runner", "notebook"):
        run_test() if where == "test runner" else list(run_cell())
        sys.exit(1)
    else:
        hooks = {
            "main": sys.excepthook,
            "own hook": lambda *_: None,
            "chained hook": lambda *details: sys.__excepthook__(*details),
            "exiting hook": lambda *_: sys.exit(2),
        }
        sys.excepthook = hooks[where]
        fail_holding(buffer_lock)


class Verbatim(str):
    """As in PyTorch, so that a KeyError's message is not quoted."""

    __repr__ = str.__str__


def look_up(depth):
    return {}["étiquette"] if depth == 0 else look_further(depth)


def look_further(depth):
    return look_up(depth - 1)


def relays(depth):
    try:
        look_up(int(depth))
    except KeyError:
        text = traceback.format_exc()
    raise KeyError(Verbatim(f"Caught KeyError in worker 0.\nOriginal {text}"))


def pool_relays():
    multiprocessing.get_context("fork").Pool(1).apply(look_up, (1,))


def executor_relays():
    concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")).submit(look_up, 1).result()


def wraps():
    raise RuntimeError(ValueError("diverged", 7))


def is_refused():
    """With the words of PyTorch's refusal."""

    def use_gpu():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing")

    def probe_gpu():
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0

    probe_gpu()
    worker = multiprocessing.get_context("fork").Process(target=use_gpu)
    worker.start()
    worker.join()


signal.alarm(300)
if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
