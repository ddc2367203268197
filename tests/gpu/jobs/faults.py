"""PyTorch jobs that go wrong."""

import os
import queue
import signal
import threading
import time

from job import MIB, about_to_hang, finish, require_torch, run

torch = require_torch()
nn = torch.nn
A_MINUTE = 100_000_000_000  # about, in the device's cycles


def warm_model():
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64)).cuda()
    for _ in range(20):
        model(torch.randn(32, 64, device="cuda")).sum().backward()
    return model


def bad_index():
    model, table = warm_model(), nn.Embedding(100, 64).cuda()
    for step in range(200):
        tokens = torch.full((32,), step, device="cuda")
        vectors = table(tokens)  # blamed
        model(vectors).sum().item()


def bad_label():
    model = warm_model()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(200):
        scores = model(torch.randn(32, 64, device="cuda"))
        loss = nn.functional.cross_entropy(scores, torch.full((32,), step, device="cuda"))  # blamed
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


def endless_kernel():
    values = torch.ones(8, device="cuda")
    values.sum().item()
    about_to_hang()
    torch.cuda._sleep(A_MINUTE)  # blamed
    values.sum().item()


def polled_event():
    torch.ones(8, device="cuda").sum().item()
    about_to_hang()
    torch.cuda._sleep(A_MINUTE)
    event = torch.cuda.Event()
    event.record()
    while not event.query():  # blamed
        time.sleep(0.01)


def hook_deadlock():
    """The hook runs in autograd's thread for the device, and the caller of backward has its lock."""
    model, lock = warm_model(), threading.Lock()

    def count(gradient):
        with lock:  # blamed
            return gradient

    model[0].weight.register_hook(count)
    about_to_hang()
    with lock:
        model(torch.randn(32, 64, device="cuda")).sum().backward()


def two_locks():
    model, weights, log = warm_model(), threading.Lock(), threading.Lock()
    both = threading.Barrier(2)

    def save():
        with log:
            both.wait()
            with weights:  # blamed
                model.state_dict()

    threading.Thread(target=save).start()
    about_to_hang()
    with weights:
        both.wait()
        with log:
            pass


def task_never_done():
    """The driver's threads, which wait for the device, must not pass for help."""
    model, batches = warm_model(), queue.Queue()

    def consume():
        while True:
            model(batches.get())

    threading.Thread(target=consume).start()
    batches.put(torch.randn(32, 64, device="cuda"))
    about_to_hang()
    batches.join()  # blamed


class Samples(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index == 500:
            self.fault()
        return torch.randn(64)


def train_on(samples):
    model = warm_model()
    for batch in torch.utils.data.DataLoader(samples, batch_size=8, num_workers=2, pin_memory=True):
        model(batch.cuda(non_blocking=True)).sum().backward()


def killed_worker():
    train_on(Samples(lambda: os.kill(os.getpid(), signal.SIGKILL)))  # blamed


def cuda_in_worker():
    train_on(Samples(lambda: torch.ones(1).cuda()))  # blamed


def inherited_lock():
    lock = threading.Lock()
    taken = threading.Event()

    def refresh():
        with lock:  # blamed
            taken.set()
            time.sleep(8)

    warm_model()
    threading.Thread(target=refresh).start()
    taken.wait()
    about_to_hang()
    train_on(Samples(lock.acquire))


def kept_graphs():
    """Runs out of the share that it has allowed itself."""
    model, total = warm_model(), 0
    torch.cuda.set_per_process_memory_fraction(1024 * MIB / torch.cuda.mem_get_info()[1])
    while True:
        total += model(torch.randn(4096, 64, device="cuda")).square().mean()  # blamed


def kept_pinned():
    model, kept = warm_model(), []
    for _ in range(200):
        kept.append(torch.randn(4096, 64).pin_memory())  # blamed
        model(kept[-1].cuda(non_blocking=True)).sum().item()
        time.sleep(0.01)


def kept_events():
    model, kept = warm_model(), []
    for _ in range(400):
        kept.append(torch.cuda.Event(enable_timing=True))
        kept[-1].record()  # blamed
        model(torch.randn(32, 64, device="cuda")).sum().item()
        time.sleep(0.005)
    finish()


run(
    bad_index,
    bad_label,
    endless_kernel,
    polled_event,
    hook_deadlock,
    two_locks,
    task_never_done,
    killed_worker,
    cuda_in_worker,
    inherited_lock,
    kept_graphs,
    kept_pinned,
    kept_events,
)
