"""Orders in which to visit a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import davy
from davy import Generator

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_Key = TypeVar("_Key", covariant=True)


def _draw_seed(generator: Generator | None) -> int:
    return int(davy.empty((), dtype=davy.int64, device="cpu").random_(generator=generator).item())


def _permutation(count: int, generator: Generator | None) -> list[int]:
    order: list[int] = davy.randperm(count, generator=generator, device="cpu").tolist()
    return order


def _check_count(owner: str, name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{owner}: {name} must be a positive integer, not {value!r}")


def _check_flag(owner: str, name: str, value: object, kind: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise kind(f"{owner}: {name} must be True or False, not {value!r}")


class Sampler(Generic[_Key]):
    """Yields the keys of a dataset. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[_Key]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices: single draws with `replacement`, or else one shuffle after another."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        _check_flag("RandomSampler", "replacement", replacement, TypeError)
        name = "num_samples" if num_samples is not None else "num_samples, which is the dataset's length,"
        _check_count("RandomSampler", name, self.num_samples)

    @property
    def num_samples(self) -> int:
        """As given, or the length that the dataset has now."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        if size == 0:
            raise ValueError("RandomSampler: the dataset is empty")
        generator = Generator().manual_seed(_draw_seed(None)) if self.generator is None else self.generator
        # The size and moment of each draw, even an unused one, decide a shared generator's state.
        stride = 32 if self.replacement else size
        rounds, rest = divmod(self.num_samples, stride)
        for count in itertools.chain(itertools.repeat(stride, rounds), [rest]):
            if self.replacement:
                yield from davy.randint(size, (count,), generator=generator, device="cpu").tolist()
            else:
                yield from _permutation(size, generator)[:count]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        yield from (self.indices[place] for place in _permutation(len(self.indices), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _check_count("WeightedRandomSampler", "num_samples", num_samples)
        _check_flag("WeightedRandomSampler", "replacement", replacement)
        self.weights = davy.as_tensor(weights, dtype=davy.float64)
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: the weights must be a vector, not {self.weights.shape}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = davy.multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's keys, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_count("BatchSampler", "batch_size", batch_size)
        _check_flag("BatchSampler", "drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        keys, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        while len(batch := list(itertools.islice(keys, self.batch_size))) >= least:
            yield batch

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]


def _batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)
