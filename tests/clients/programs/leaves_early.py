"""A worker or a rank that exits with 0 while others need it: `leaves_early.py JOB`."""

import os
import signal
import sys

import torch
import torch.distributed as dist


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return sys.exit() if index == 7 else index


def in_a_data_loader():
    list(torch.utils.data.DataLoader(Images(), 2, num_workers=2, multiprocessing_context="fork"))


def stop_early():
    sys.exit(0)


def train(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    for step in range(9):
        dist.all_reduce(torch.ones(3))
        if rank == 0 and step == 4:
            stop_early()


def in_a_rank_with_no_variables():
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")


signal.alarm(300)
globals()[sys.argv[1]]()
