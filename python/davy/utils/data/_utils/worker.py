"""What a worker knows of itself, and how it is seeded."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import numpy as np

import davy
from davy.utils.data._utils.fetch import Fetcher


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """A worker's number and seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describes the loader's worker that calls it. Gives `None` in any other process."""
    return _worker_info


@dataclasses.dataclass
class Job:
    """What all the workers of a loader are given."""

    fetcher: Fetcher
    initialise: Callable[[int], None] | None
    base_seed: int
    workers: int

    def take_up(self, number: int) -> None:
        """Makes this process the worker of that number."""
        global _worker_info
        seed = self.base_seed + number
        davy.set_num_threads(1)
        davy.manual_seed(seed)
        random.seed(seed)
        entropy = [number, self.base_seed % 2**32, self.base_seed >> 32, 0]
        np.random.seed(np.random.SeedSequence(entropy).generate_state(4))
        _worker_info = WorkerInfo(number, self.workers, seed, self.fetcher.dataset)
        if self.initialise is not None:
            self.initialise(number)
