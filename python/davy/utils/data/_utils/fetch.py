"""Turns keys into a batch."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any


def samples_at(dataset: Any, keys: Any) -> Any:
    at_once = getattr(dataset, "__getitems__", None)
    return at_once(keys) if at_once else [dataset[key] for key in keys]


@dataclasses.dataclass
class Fetcher:
    dataset: Any
    streams: bool
    batches: bool
    collate: Callable[[Any], Any]
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def start(self) -> None:
        """Begins an epoch."""
        self._stream = None
        if self.streams:
            self._stream = iter(self.dataset)

    def fetch(self, keys: Any) -> Any:
        """Raises `StopIteration` at the end of a stream."""
        if not self.streams:
            return self.collate(samples_at(self.dataset, keys) if self.batches else self.dataset[keys])
        if self._stream is None:
            raise StopIteration
        wanted = len(keys) if self.batches else 1
        # Only `next` is safe: a dataset that is its own iterator starts again on `iter`.
        samples = list(map(next, itertools.repeat(self._stream, wanted)))
        if len(samples) < wanted:
            # Some iterators start again when asked after their end.
            self._stream = None
            if self.drop_last or not samples:
                raise StopIteration
        return self.collate(samples if self.batches else samples[0])
