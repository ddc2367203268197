"""The benchmark's Python programs: `workloads.py NAME COUNT`, with the protocol of rounds.h."""

import ctypes
import multiprocessing
import os
import queue
import resource
import sys
import threading
import time


def cpu_of(pid):
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def cpu_with_children():
    living = sum(cpu_of(child.pid) for child in multiprocessing.active_children())
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (time.process_time() + living + ended.ru_utime + ended.ru_stime) * 1e9


def serve_rounds(count, one_round):
    while sys.stdin.readline():
        start = cpu_with_children()
        one_round()
        print((cpu_with_children() - start) / count, flush=True)


def with_lock(count, depth=25):  # five more frames make 30
    if depth > 0:
        return with_lock(count, depth - 1)
    lock = threading.Lock()

    def one_round():
        for _ in range(count):
            with lock:
                pass

    return serve_rounds(count, one_round)


def queue_items(count):
    """Two producers and two consumers."""
    items = queue.Queue(64)

    def produce():
        for item in range(count // 2):
            items.put(item)

    def consume():
        for _ in range(count // 2):
            items.get()

    def one_round():
        threads = [threading.Thread(target=target) for target in (produce, consume) * 2]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    serve_rounds(count, one_round)


def pool_items(count):
    def one_round():
        pool = multiprocessing.get_context("fork").Pool(2)
        pool.map(abs, range(count), chunksize=1)
        pool.close()
        pool.join()

    serve_rounds(count, one_round)


def epoch_of(steps, workers, **options):
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    # Idle OpenMP threads spin, which would hide our cost in theirs.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(steps * 32, 128), torch.randint(10, (steps * 32,)))
    model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = DataLoader(data, batch_size=32, num_workers=workers, multiprocessing_context="fork", **options)

    def epoch():
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()

    return epoch


def training(count):
    serve_rounds(count, epoch_of(count, workers=2))


def training_with_same_workers(count):
    serve_rounds(count, epoch_of(count, workers=2, persistent_workers=True))


def fork_torch(count):
    epoch_of(4, workers=1)()

    def one_round():
        for _ in range(count):
            if (child := os.fork()) == 0:
                os._exit(0)
            os.waitpid(child, 0)

    serve_rounds(count, one_round)


def job(epochs):
    """Runs by itself, and prints its process id."""
    epoch = epoch_of(32, workers=8)
    for _ in range(epochs):
        epoch()
    print(os.getpid())


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
