"""The sampler for training in several processes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

import davy
from davy.utils.data.sampler import Sampler, _batch_count, _permutation

__all__ = ["DistributedSampler"]

_Key = TypeVar("_Key", covariant=True)


class DistributedSampler(Sampler[_Key]):
    """One rank's share of the indices. All shares have one length: some indices are repeated, or dropped."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        group: Any = davy.distributed
        if (num_replicas is None or rank is None) and not group.is_initialized():
            raise ValueError("DistributedSampler: without a process group, give both num_replicas and rank")
        self.num_replicas: int = group.get_world_size() if num_replicas is None else num_replicas
        self.rank: int = group.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"DistributedSampler: the rank must be from 0 to {self.num_replicas - 1}, not {self.rank}"
            )
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = (
            dataset,
            shuffle,
            seed,
            drop_last,
            0,
        )
        self.num_samples = _batch_count(len(dataset), self.num_replicas, drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle. Call it on every rank before each epoch, or all epochs have one order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        size, generator = len(self.dataset), davy.Generator().manual_seed(self.seed + self.epoch)
        order = _permutation(size, generator) if self.shuffle else range(size)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
