"""Trains in a folder, from the checkpoint there if it has one. With "kill", rank 1 dies once, mid-epoch."""

import os
import signal
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), Path(sys.argv[1]) / "checkpoint.pt"
torch.manual_seed(0)
rows = TensorDataset(torch.randn(64, 10), torch.randint(3, (64,)))
sampler = DistributedSampler(rows)
torch.manual_seed(rank)
layers = nn.Linear(10, 2048), nn.SyncBatchNorm(2048), nn.ReLU(), nn.Linear(2048, 3)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer, first = torch.optim.Adam(model.parameters()), 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["epochs"]
sys.stdout.write(f"rank {rank} on {socket.gethostname()} starts epoch {first}\n")
for epoch in range(first, 3):
    sampler.set_epoch(epoch)
    for step, (x, y) in enumerate(DataLoader(rows, 8, sampler=sampler)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        if "kill" in sys.argv and (rank, epoch, step, os.environ["TORCHELASTIC_RESTART_COUNT"]) == (
            1,
            1,
            2,
            "0",
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.step()
    if rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch + 1}
        torch.save(state, checkpoint)
