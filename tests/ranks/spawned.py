"""Starts its own ranks, as PyTorch's tutorials do."""

import os
import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, method, fails):
    dist.init_process_group("gloo", method, rank=rank, world_size=2)
    if fails and rank == 1:
        raise ValueError("row 7771 is bad")
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([[2.0 + 4 * rank]])).sum().backward()
    assert model.module.weight.grad.item() == 4
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=sys.argv[1])
    mp.spawn(work, ["env://", False], nprocs=2)
    mp.start_processes(work, [f"file://{os.getcwd()}/store", False], nprocs=2, start_method="fork")
    print("trained")
    mp.start_processes(work, [f"tcp://127.0.0.1:{sys.argv[1]}", True], nprocs=2, start_method="fork")
