"""Does one thing with PyTorch, then prints its allocator's figures. Kernels do nothing when simulated."""

import contextlib
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time

import torch

MIB = 1 << 20
kept = []


def allocate(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def finish():
    """Leaves everything allocated, so that the trace ends with what was printed."""
    devices = range(torch.cuda.device_count())
    figures = {
        "allocated": [torch.cuda.memory_allocated(device) for device in devices],
        "reserved": [torch.cuda.memory_reserved(device) for device in devices],
    }
    print(json.dumps(figures), flush=True)
    os._exit(0)


def churn():
    choices = random.Random(1)
    for step in range(600):
        size = choices.choice([1, 700, 40_000, MIB + 1, 5 * MIB, 23 * MIB])
        kept.append(allocate(size, f"cuda:{step % 2}"))
        if len(kept) > 40:
            del kept[choices.randrange(len(kept))]
        if step % 250 == 249:
            torch.cuda.empty_cache()
    values = torch.arange(1000.0)
    assert torch.equal(values.pin_memory().to("cuda", non_blocking=True).to("cuda:1").cpu(), values)
    finish()


def emptied():
    kept.extend(allocate(size * MIB) for size in range(1, 30))
    kept.clear()
    torch.cuda.empty_cache()
    finish()


def captured():
    source, target = torch.arange(8.0).cuda(), torch.empty(8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept.append(source * 2)
        target.copy_(source)
    graph.replay()
    assert torch.equal(target.cpu(), torch.arange(8.0))
    finish()


def train(keep):
    weights = torch.randn(50_000, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.1, momentum=0.9)
    for _ in range(300):
        loss = (weights * torch.randn(50_000, device="cuda")).sin().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kept.append(keep(loss))
        time.sleep(0.002)


def healthy():
    train(lambda loss: loss.item())


def leaking():
    train(lambda loss: loss)


def exhausted():
    try:
        while True:
            kept.append(torch.ones(MIB, device="cuda"))
            allocate(64 * MIB)
    finally:
        print(json.dumps({"kept": 4 * MIB * len(kept)}), flush=True)


def capped():
    torch.cuda.set_per_process_memory_fraction(0.25)
    exhausted()


def retried():
    """The cache holds most of the device in a block that is too small, and must be emptied first."""
    allocate(600 * MIB)
    kept.append(allocate(700 * MIB))
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1
    finish()


def looks_up(table, tokens):
    return table(tokens)


@torch.no_grad()
def asserted():
    """Many launches come between the one that can assert and the second synchronize."""
    table = torch.nn.Embedding(10, 8, device="cuda")
    tokens = torch.zeros(32, dtype=torch.long, device="cuda")
    table(tokens).sum().item()
    vectors = looks_up(table, tokens)
    for _ in range(50):
        vectors = vectors.sin()
        vectors = vectors.cos()
        vectors = vectors.exp()
        vectors = vectors.abs()
        vectors = vectors.neg()
        vectors = vectors.tanh()
    vectors.sum().item()


class Block(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(MIB // 16, device=device))
        self.norm = torch.nn.LayerNorm(MIB // 16, device=device)

    def forward(self, values):
        return values + self.norm(values * self.scale).sin()


def deep_model(device="cpu", layers=40):
    return torch.nn.Sequential(*(Block(device) for _ in range(layers))).cuda()


def moved():
    kept.append(deep_model())


def built_in_place():
    kept.append(deep_model("cuda"))


def loaded():
    with tempfile.TemporaryFile() as file:
        torch.save(deep_model().state_dict(), file)
        file.seek(0)
        kept.append(torch.load(file))


def one_forward():
    kept.append(deep_model()(torch.ones(MIB // 16, device="cuda")))


def one_backward():
    kept.append(deep_model())
    kept[0](torch.ones(MIB // 16, device="cuda")).sum().backward()


def kept_models():
    for _ in range(20):
        kept.append(deep_model(layers=1))
        for _ in range(50):
            kept[-1](torch.ones(MIB // 16, device="cuda"))


def kept_outputs():
    model = deep_model(layers=1)
    with torch.no_grad():
        kept.extend(model(torch.ones(MIB // 16, device="cuda")) for _ in range(300))


def kept_graphs(steps=300):
    model, values = deep_model(layers=1), torch.ones(MIB // 16, device="cuda")
    kept.extend(model(values) for _ in range(steps))


def too_many_graphs():
    kept_graphs(10_000)


class Attention(torch.nn.Module):
    def forward(self, values, past):
        return torch.cat([past, values])


@torch.no_grad()
def generate(tokens=600):
    """Each token makes a longer copy of each layer's cache, and of the text."""
    layers, values = [Attention() for _ in range(4)], torch.ones(1, 4096, device="cuda")
    text, caches = values, [values] * len(layers)
    for _ in range(tokens):
        caches = [layer(values, past) for layer, past in zip(layers, caches)]
        text = torch.cat([text, values])


def concatenates():
    history = values = torch.ones(1, 4096, device="cuda")
    for _ in range(600):
        history = torch.cat([history, values])


class OnDevice(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, _):
        return allocate(1)


def choose_device():
    return "cuda" if torch.cuda.is_available() else "cpu"


def forked_loader():
    choose_device()
    list(torch.utils.data.DataLoader(OnDevice(), num_workers=2))


def forked_process():
    choose_device()
    worker = multiprocessing.get_context("fork").Process(target=allocate, args=(1,))
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)


def take_steps(count):
    weights = torch.randn(1000, device="cuda", requires_grad=True)
    for _ in range(count):
        (weights * torch.randn(1000, device="cuda")).sum().backward()
        time.sleep(0.002)


def gather(count):
    outputs = []
    for _ in range(count):
        outputs.append(torch.randn(MIB // 16, device="cuda").sin())
        time.sleep(0.002)
    return outputs


def evaluates_last():
    take_steps(300)
    gather(200)


def leaks_late():
    take_steps(300)
    for _ in range(150):
        take_steps(1)
        kept.append(allocate(MIB))


def serves_longer_requests():
    for length in (50, 120, 400):
        gather(length)


def preloads():
    kept.extend(gather(600))
    take_steps(40)


def keeps_a_few_scores():
    for _ in range(20):
        take_steps(10)
        kept.append(torch.ones(1, device="cuda"))


def serve(requests, respond):
    for number in range(requests):
        with contextlib.suppress(torch.OutOfMemoryError):
            respond(number)
        time.sleep(0.002)


def fails_every_request():
    serve(300, lambda _: kept.append(allocate(8 * MIB) + 1))
    os._exit(143)


def rejects_the_last_request():
    serve(20, lambda number: allocate((2000 if number % 5 == 4 else 8) * MIB))


def prints_the_error_and_leaves():
    serve(1, lambda _: allocate(2000 * MIB))
    os._exit(0)


def one_long_batch():
    for size in [MIB] * 100 + [200 * MIB]:
        activations = []
        for _ in range(8):
            activations.append(allocate(size))
        time.sleep(0.002)


def forked_pool():
    choose_device()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(allocate, [1])


globals()[sys.argv[1]]()
