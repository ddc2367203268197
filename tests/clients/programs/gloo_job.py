"""Usage, under torchrun: gloo_job.py FAULT, which may be `healthy`. Rank 1 is the odd one."""

import datetime
import signal
import sys
import time

import torch
import torch.distributed as dist


def average_gradients():
    dist.all_reduce(torch.ones(16))


def save_on_one_rank():
    dist.barrier()


def load_batch():
    return {}["label"]


def exchange_activations():
    peer = 1 - dist.get_rank()
    dist.recv(torch.empty(16), peer)
    dist.send(torch.ones(16), peer)


def evaluate():
    weights = torch.ones(200, 200)
    while True:
        weights @ weights


signal.alarm(300)
dist.init_process_group("gloo")
if sys.argv[1] == "times_out":
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=10))
    evaluate() if dist.get_rank() == 1 else dist.barrier(impatient)
if sys.argv[1] == "receives_first":
    exchange_activations()
for step in range(5):
    if dist.get_rank() == 1 and step == 2 and sys.argv[1] == "stops_early":
        break
    if dist.get_rank() == 0 and sys.argv[1] == "stops_early":
        time.sleep(0.5)  # a call that need not wait leaves no record
    average_gradients()
    if dist.get_rank() == 1 and sys.argv[1] == "logs":
        print("x" * 200_000, flush=True)
    if dist.get_rank() == 1 and step == 2 and sys.argv[1] == "diverges":
        save_on_one_rank()
    if dist.get_rank() == 1 and step == 2 and sys.argv[1].startswith("raises"):
        try:
            load_batch()
        finally:
            if sys.argv[1] == "raises_before_a_barrier":
                dist.barrier()
dist.destroy_process_group()
