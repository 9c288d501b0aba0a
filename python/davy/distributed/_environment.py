"""Translates what MPI's launchers tell a process into the variables that PyTorch programs read."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import davy

# The rank, the number of ranks, and the same two for this machine. An `mpiexec` may itself run under Slurm.
_LAUNCHERS = [
    "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE".split(),
    "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS".split(),
]


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int


def _slurm_place() -> Place:
    # The counts read like "4(x2),3".
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    rank, local_rank, node = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "LOCALID", "NODEID"))
    return Place(rank, sum(counts), local_rank, counts[node])


def launched_place() -> Place | None:
    """Where `mpiexec` or `srun` has put this process, if one of them started it."""
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            return Place(*(int(os.environ[name]) for name in names))
    # A batch script has `SLURM_PROCID` too, but is no step.
    return _slurm_place() if "SLURM_STEP_TASKS_PER_NODE" in os.environ else None


def has_process_manager() -> bool:
    """Whether MPI can ask a launcher for the other ranks. `srun` offers that only with `--mpi`."""
    return any(name in os.environ for name in ("PMI_FD", "PMI_PORT", "PMIX_RANK"))


def forget_process_manager() -> None:
    for name in [name for name in os.environ if name.startswith(("PMI_", "PMIX_", "OMPI_COMM_WORLD_"))]:
        del os.environ[name]


def export(place: Place) -> None:
    """Sets the variables for a program that is about to start, and gives it its share of the cores."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    os.environ.update(zip(names, map(str, place), strict=True))
    share = os.environ.get("SLURM_CPUS_PER_TASK") if "SLURM_STEP_TASKS_PER_NODE" in os.environ else None
    if share is None or "MPI_LOCALNRANKS" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ:
        share = str(max(davy.get_num_threads() // place.local_size, 1))
    os.environ.setdefault("OMP_NUM_THREADS", os.environ.get("DAVY_NUM_THREADS", share))
