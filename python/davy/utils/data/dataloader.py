"""The loader, and its iterators."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from davy import Generator
from davy.utils.data import _utils as _utils
from davy.utils.data._utils.collate import default_collate, default_convert
from davy.utils.data._utils.fetch import Fetcher
from davy.utils.data._utils.worker import Job, get_worker_info
from davy.utils.data.dataset import Dataset as Dataset
from davy.utils.data.dataset import IterableDataset
from davy.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    _batch_count,
    _draw_seed,
)
from davy.xla import _device

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_Sample = TypeVar("_Sample", covariant=True)
_collate_fn_t = Callable[[Any], Any]
_worker_init_fn_t = Callable[[int], None]

# The samplers and the iterators were built from these.
_FIXED = frozenset(["batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers"])


class _DatasetKind:
    Map = 0
    Iterable = 1


class _InfiniteConstantSampler(Sampler[None]):
    """For streams, which have no keys."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


def _refuse(condition: object, rule: str) -> None:
    if condition:
        raise ValueError(f"DataLoader: {rule}")


class DataLoader(Generic[_Sample]):
    """Iterates over a dataset in batches, which `num_workers` processes can prepare ahead.

    Each worker keeps `prefetch_factor` batches in hand. With a `timeout`, a batch that takes more seconds is
    an error that shows where its worker is. Unless `in_order`, batches come as they are ready.
    """

    __initialized = False
    _iterator: _MultiProcessingDataLoaderIter | None = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: _collate_fn_t | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: _worker_init_fn_t | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streams = isinstance(dataset, IterableDataset)
        _refuse(num_workers < 0, f"num_workers must be 0 or more, not {num_workers}")
        _refuse(not timeout >= 0, f"timeout must be 0 or more seconds, not {timeout}")
        _refuse(prefetch_factor is not None and not num_workers, "prefetch_factor needs num_workers > 0")
        _refuse((prefetch_factor or 0) < 0, f"prefetch_factor must be positive, not {prefetch_factor}")
        _refuse(persistent_workers and not num_workers, "persistent_workers needs num_workers > 0")
        _refuse(
            streams and (shuffle or sampler is not None or batch_sampler is not None),
            "an IterableDataset has its own order, so it takes no shuffle, sampler or batch_sampler",
        )
        _refuse(shuffle and sampler is not None, "give shuffle or a sampler, not both")
        _refuse(
            batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last),
            "a batch_sampler takes the place of batch_size, shuffle, sampler and drop_last",
        )
        _refuse(batch_size is None and drop_last, "drop_last needs a batch_size")

        if streams:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self._dataset_kind = _DatasetKind.Iterable if streams else _DatasetKind.Map
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        usual = default_convert if batch_sampler is None else default_collate
        self.collate_fn: _collate_fn_t = usual if collate_fn is None else collate_fn
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = 2 if num_workers and prefetch_factor is None else prefetch_factor
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.multiprocessing_context = multiprocessing_context
        self._IterableDataset_len_called: int | None = None
        self._iterator = None
        self.__initialized = True
        self.check_worker_number_rationality()

    @property
    def multiprocessing_context(self) -> Any:
        """How workers are started, if not in the default way. It can be set to a method's name."""
        return self.__multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if context is not None:
            import multiprocessing.context

            _refuse(not self.num_workers, "multiprocessing_context needs num_workers > 0")
            if isinstance(context, str):
                methods = multiprocessing.get_all_start_methods()
                _refuse(context not in methods, f"the start methods are {methods}, not {context!r}")
                context = multiprocessing.get_context(context)
            elif not isinstance(context, multiprocessing.context.BaseContext):
                raise TypeError(
                    f"DataLoader: expected a multiprocessing context or its name, not {context!r}"
                )
        self.__multiprocessing_context = context

    def __setattr__(self, attr: str, val: Any) -> None:
        _refuse(attr in _FIXED and self.__initialized, f"{attr} cannot be changed; make a new loader")
        super().__setattr__(attr, val)

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> Any:
        return (_MultiProcessingDataLoaderIter if self.num_workers else _SingleProcessDataLoaderIter)(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if self._iterator is not None and self._iterator._workers.are_usable():
            self._iterator._reset(self)
            return self._iterator
        iterator: _BaseDataLoaderIter = self._get_iterator()
        if self.persistent_workers and isinstance(iterator, _MultiProcessingDataLoaderIter):
            self._iterator = iterator
        return iterator

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        samples = self._IterableDataset_len_called = len(self.dataset)
        return samples if self.batch_size is None else _batch_count(samples, self.batch_size, self.drop_last)

    def check_worker_number_rationality(self) -> None:
        """Warns if there are more workers than processors."""
        processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        if processors is not None and self.num_workers > processors:
            message = f"DataLoader: {self.num_workers} workers will share {processors} processors"
            warnings.warn(message, stacklevel=3)


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.pin_memory and not _device.has_cuda():
            warnings.warn("DataLoader: pin_memory has no effect without an accelerator", stacklevel=5)
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._num_workers = loader.num_workers
        self._start_epoch(loader)
        # Drawn without workers too, so that the random numbers which follow are the same.
        self._base_seed = _draw_seed(loader.generator)
        streams = loader._dataset_kind == _DatasetKind.Iterable
        self._fetcher = Fetcher(
            loader.dataset, streams, loader._auto_collation, loader.collate_fn, loader.drop_last
        )

    def _start_epoch(self, loader: DataLoader[Any]) -> None:
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0
        self._IterableDataset_len_called = loader._IterableDataset_len_called

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        batch = self._next_data()
        if self._num_yielded == self._IterableDataset_len_called:
            warnings.warn(
                f"DataLoader: the IterableDataset gives more than its length of {self._num_yielded}; "
                "each worker iterates all of it, unless it uses get_worker_info()",
                stacklevel=2,
            )
        self._num_yielded += 1
        return batch

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("DataLoader: an iterator cannot be pickled or copied")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.timeout:
            raise AssertionError(f"DataLoader: timeout={loader.timeout} needs num_workers > 0")
        super().__init__(loader)
        self._fetcher.start()

    def _next_data(self) -> Any:
        return self._fetcher.fetch(next(self._sampler_iter))


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        from davy.utils.data._utils.pool import Pool

        # A loader that was given workers after it was made has no factor.
        self._prefetch_factor = 2 if loader.prefetch_factor is None else loader.prefetch_factor
        if self._prefetch_factor < 1:
            raise AssertionError(f"DataLoader: prefetch_factor must be positive, not {self._prefetch_factor}")
        super().__init__(loader)
        self._persistent_workers = loader.persistent_workers
        job = Job(self._fetcher, loader.worker_init_fn, self._base_seed, loader.num_workers)
        self._workers = Pool(job, loader.multiprocessing_context, loader.timeout, loader.in_order)
        # This starts the sampler a second time, as PyTorch does; a sampler may draw numbers when it starts.
        self._reset(loader)

    def _reset(self, loader: DataLoader[Any]) -> None:
        self._start_epoch(loader)
        self._workers.start_epoch(self._sampler_iter, self._prefetch_factor)

    def _next_data(self) -> Any:
        return self._workers.next_batch(keep_workers=self._persistent_workers)

    def _shutdown_workers(self) -> None:
        self._workers.stop()
