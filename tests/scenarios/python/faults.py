"""Python jobs that crash, run out of something, or only seem to."""

import concurrent.futures
import contextlib
import ctypes
import faulthandler
import glob
import math
import mmap
import multiprocessing
import multiprocessing.pool
import multiprocessing.shared_memory
import os
import resource
import select
import signal
import sys
import threading
import time

history = []


def read_bad_pointer():
    ctypes.string_at(16)


def segfault():
    read_bad_pointer()


def segfault_with_faulthandler():
    faulthandler.enable()
    read_bad_pointer()


def segfault_in_worker():
    worker = multiprocessing.get_context("fork").Process(target=read_bad_pointer)
    worker.start()
    worker.join()
    sys.exit(1)


def segfault_at_shutdown():
    class Session:
        def __del__(self, read=ctypes.string_at):
            read(16)

    history.append(Session())


def read_command():
    sys.stdin.buffer.readline()


def ends_while_a_daemon_reads():
    threading.Thread(target=os.fdopen(os.pipe()[0], "rb").read, daemon=True).start()
    commands, sender = os.pipe()
    os.dup2(commands, 0)
    os.write(sender, b"half a line")
    threading.Thread(target=read_command, daemon=True).start()
    while select.select([commands], [], [], 0)[0]:
        time.sleep(0.01)


def attach_batch():
    segment = multiprocessing.shared_memory.SharedMemory(create=True, size=4096)
    segment.unlink()
    return segment, ctypes.addressof(ctypes.c_char.from_buffer(segment.buf))


def close_batch(segment):
    segment.close()


def reads_a_closed_segment():
    segment, address = attach_batch()
    close_batch(segment)
    ctypes.string_at(address, 8)


def limit_address_space(room):
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + room
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def keep_metrics():
    history.append([float(number) for number in range(8000)])


def load_batch():
    return len(bytes(8 << 20))


def small_objects_fill_memory():
    limit_address_space(80 << 20)
    while True:
        keep_metrics()
        load_batch()


def ask_in_vain(depth):
    """Each depth is another stack."""
    if depth > 0:
        ask_in_vain(depth - 1)
    with contextlib.suppress(OSError):
        mmap.mmap(-1, 1 << 30)


def is_refused_between_two_storms():
    limit_address_space(4 << 20)
    for _ in range(20):
        ask_in_vain(20)
    try:
        load_batch()
    finally:
        for _ in range(20):
            time.sleep(0.01)
            ask_in_vain(20)


def does_without_a_cache():
    limit_address_space(40 << 20)
    with contextlib.suppress(MemoryError):
        bytearray(8 << 30)
    history.extend(map(bytearray, [4 << 20] * 100))


def open_log():
    history.append(os.open(os.devnull, os.O_RDONLY))


def make_pipe():
    for end in os.pipe():
        os.close(end)


def run_episode(finished):
    finished.append(multiprocessing.get_context("fork").Process(target=int))
    finished[-1].start()
    finished[-1].join()


def processes_fill_the_table():
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    finished = []
    while True:
        run_episode(finished)


def files_fill_the_table():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    while True:
        open_log()
        make_pipe()


def files_fill_the_table_for_a_library():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    while len(os.listdir("/proc/self/fd")) < 64:
        open_log()
    open_log()
    ctypes.CDLL("libresolv.so.2")


def files_fill_the_table_for_a_thread():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    while len(os.listdir("/proc/self/fd")) < 64:
        open_log()
    saver = threading.Thread(target=make_pipe)
    saver.start()
    saver.join()


def start_prefetcher():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def threads_fill_the_address_space():
    limit_address_space(860 << 20)
    while True:
        start_prefetcher()
        bytes(40 << 20)


def worker_crashes_and_is_replaced():
    for task in (read_bad_pointer, lambda: time.sleep(2.5)):
        worker = multiprocessing.get_context("fork").Process(target=task)
        worker.start()
        worker.join()
    compute_loss()


def decode_huge():
    os.kill(os.getpid(), signal.SIGKILL)


def worker_is_killed():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(decode_huge).result()


def await_snapshot():
    while not glob.glob(os.environ["GPUTRACE_DIR"] + "/*/snapshot-*.json"):
        time.sleep(0.5)


def worker_is_killed_after_a_pause():
    pause = threading.Thread(target=await_snapshot)
    pause.start()
    pause.join()
    worker_is_killed()


def mapper_is_killed():
    """With the words of Hugging Face datasets, which have neither the pid nor the signal."""
    mapper = multiprocessing.get_context("fork").Process(target=decode_huge)
    mapper.start()
    mapper.join()
    raise RuntimeError("One of the subprocesses has abruptly died")


def rank_is_killed():
    """With the words of torch.multiprocessing.spawn, which do not have the pid."""
    rank = multiprocessing.get_context("fork").Process(target=decode_huge)
    rank.start()
    rank.join()
    raise RuntimeError(f"process 0 terminated with signal {signal.Signals(-rank.exitcode).name}")


def compute_loss():
    raise ValueError("nan")


def children_fail_in_turn():
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(False)
    # A parent that starts a child after one has failed has got over that.
    both_run = context.Barrier(2)
    first = context.Process(target=lambda: (both_run.wait(), compute_loss()))
    first.start()
    writer.close()
    second = context.Process(target=lambda: (both_run.wait(), reader.recv()))
    second.start()
    second.join()
    sys.exit(second.exitcode)


def recovers_and_fails_otherwise():
    limit_address_space(80 << 20)
    try:
        bytearray(1 << 30)
    except MemoryError:
        load_batch()
    raise ValueError("no such split")


def paced(steps):
    start = time.monotonic()
    for step in range(steps):
        time.sleep(max(0, start + step / 100 - time.monotonic()))
        yield step


def keeps_objects():
    for _ in paced(200):
        keep_metrics()
        load_batch()


def drop_connection(number):
    raise ConnectionResetError(f"client {number} went away")


def fails_after_many_threads_have():
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for number in range(1100):
        thread = threading.Thread(target=drop_connection, args=(number,))
        thread.start()
        thread.join()
    raise ValueError("no checkpoint")


def keeps_an_executor_for_each_step():
    for _ in paced(60):
        history.append(concurrent.futures.ThreadPoolExecutor(1))
        history[-1].submit(abs, 1).result()


def keeps_a_pool_for_each_step():
    # For much longer than the exit takes to end them, also on a busy machine.
    for _ in range(60):
        time.sleep(0.05)
        history.append(multiprocessing.pool.ThreadPool(1))


def closes_an_executor_for_each_step():
    keeps_an_executor_for_each_step()
    for executor in history:
        executor.shutdown()


def starts_one_pool_slowly():
    start = threading.Thread.start
    threading.Thread.start = lambda thread: time.sleep(0.01) or start(thread)
    history.append(multiprocessing.pool.ThreadPool(60))


def grows_one_executor():
    is_done = threading.Event()
    executor = concurrent.futures.ThreadPoolExecutor(60)
    for _ in paced(60):
        executor.submit(is_done.wait)
    is_done.set()


def is_killed_while_an_executor_grows():
    executor = concurrent.futures.ThreadPoolExecutor(60)
    for _ in paced(50):
        executor.submit(threading.Event().wait)
    os._exit(0)


def opens_shards_as_needed():
    for step in paced(150):
        while len(history) < 130 * (1 - math.exp(-step / 45)):
            history.append(os.open(os.devnull, os.O_RDONLY))


def decode_clip(_):
    time.sleep(0.01)
    return bytes(1 << 20)


def falls_behind_its_pool():
    clips = multiprocessing.get_context("fork").Pool(1).imap(decode_clip, range(1000))
    history.append(clips)
    time.sleep(1.5)
    os._exit(0)


def loads_and_then_trains():
    for _ in paced(70):
        history.append(bytearray(1 << 20))
    for _ in paced(70):
        load_batch()


globals()[sys.argv[1]]()
