"""Three ranks on one GPU, with NVIDIA's NCCL.

NCCL refuses two ranks on one device of one host, so each rank names a host of its own. They then talk through
sockets, on loopback.
"""

import datetime
import os
import signal
import sys
import tempfile
import threading

from job import LIFETIME, about_to_hang, require, require_torch, tell

torch = require_torch()
dist = require("torch.distributed")
RANKS = 3


def ones(count=1024):
    return torch.ones(count, device="cuda")


def fit(wrap):
    torch.manual_seed(1)
    layers = [torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)]
    model = wrap(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(40):
        loss = model(torch.randn(32, 64, device="cuda")).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    tell(result=loss.item())


def data_parallel(_):
    fit(torch.nn.parallel.DistributedDataParallel)


def sharded(_):
    fit(require("torch.distributed.fsdp").fully_shard)


def subgroups(rank):
    pair, values = dist.new_group([0, 1]), ones()
    for _ in range(10):
        if rank < 2:
            dist.all_reduce(values, group=pair)
        received = ones()
        send = dist.P2POp(dist.isend, values, (rank + 1) % RANKS)
        receive = dist.P2POp(dist.irecv, received, (rank - 1) % RANKS)
        for request in dist.batch_isend_irecv([send, receive]):
            request.wait()
        dist.all_to_all_single(ones(3 * 8), ones(3 * 8))
        dist.broadcast(received, 1)
        dist.barrier()
    tell(result=received.sum().item())


def steps(rank, fault):
    """The last rank has `fault` in place of its sixth all-reduce."""
    for step in range(10):
        values = ones()
        if step == 5:
            about_to_hang()
        if step == 5 and rank == RANKS - 1:
            fault()
        else:
            dist.all_reduce(values)
        values.sum().item()


def stuck_rank(rank):
    lock = threading.Lock()
    with lock:
        steps(rank, lambda: lock.acquire())  # blamed


def timed_out(rank):
    stuck_rank(rank)


def killed_rank(rank):
    steps(rank, lambda: os.kill(os.getpid(), signal.SIGKILL))  # blamed


def other_collective(rank):
    steps(rank, lambda: dist.broadcast(ones(1 << 22), 0))  # blamed


def opposite_orders(rank):
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(ones(), group=group)
    torch.cuda.synchronize()
    about_to_hang()
    for group in groups[::-1] if rank == 0 else groups:
        dist.all_reduce(ones(), group=group)  # blamed
        torch.cuda.synchronize()


def as_rank(rank, mode, store):
    signal.alarm(LIFETIME)
    os.environ.update(NCCL_HOSTID=f"host-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    timeout = datetime.timedelta(seconds=15 if mode == "timed_out" else LIFETIME)
    dist.init_process_group(
        "nccl", f"file://{store}", timeout, RANKS, rank, device_id=torch.device("cuda", 0)
    )
    globals()[mode](rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(as_rank, (sys.argv[1], f"{folder}/store"), RANKS)
