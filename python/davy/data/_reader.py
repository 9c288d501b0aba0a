"""Batches of word ids and classes from a file."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

from davy._C import _TextReader
from davy.data._checks import optional_whole, whole
from davy.data._file import Path, TextFile, as_text_file
from davy.data._queue import BatchQueue
from davy.data._vocabulary import Vocabulary


class TextReader:
    """Reads a file as `TextBatch`es on a native thread, up to `prefetch` batches ahead.

    A label's number is its place in `classes`, by default the file's own; give those of the training file
    to the readers of other files. The order of the rows depends only on `seed` and the number of the epoch.
    Each iteration reads epoch `self.epoch`, and adds one to that. With several `lanes` it gives `Step`s.
    """

    def __init__(
        self,
        file: TextFile | Path,
        vocabulary: Vocabulary,
        batch_size: int = 32,
        *,
        classes: Iterable[str | int] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        shuffle_buffer: int = 100_000,
        drop_last: bool = False,
        max_length: int | None = None,
        prefetch: int = 8,
        lanes: int = 1,
        encoding: str | None = None,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"TextReader: expected a Vocabulary, not {type(vocabulary).__name__}")
        if isinstance(classes, str):
            raise TypeError(f"TextReader: classes must be a list of labels, not the string {classes!r}")
        self._batch_size, self._drop_last = whole("TextReader", "batch_size", batch_size), bool(drop_last)
        self._prefetch = whole("TextReader", "prefetch", prefetch)
        self._lanes = whole("TextReader", "lanes", lanes)
        self._file = as_text_file(file, encoding)
        self._classes = self._file.classes() if classes is None else [str(each) for each in classes]
        self._native = _TextReader(
            self._file._native,
            vocabulary._native,
            self._classes,
            self._batch_size,
            bool(shuffle),
            operator.index(seed) % 2**64,
            whole("TextReader", "shuffle_buffer", shuffle_buffer),
            self._drop_last,
            optional_whole("TextReader", "max_length", max_length),
            self._lanes,
        )
        self.epoch = 0

    @property
    def classes(self) -> list[str]:
        """The name of each class, by its number."""
        return list(self._classes)

    def batches(self, epoch: int = 0, skip: int = 0) -> BatchQueue:
        """Starts to read an epoch, past its first `skip` steps. Resetting the queue starts the next."""
        return _Reading(self, whole("batches", "epoch", epoch, 0), whole("batches", "skip", skip, 0))

    def __iter__(self) -> Iterator[Any]:
        queue = self.batches(self.epoch)
        self.epoch += 1
        return iter(queue)

    def __len__(self) -> int:
        batches, rest = divmod(len(self._file), self._batch_size)
        return -(-(batches + bool(rest and not self._drop_last)) // self._lanes)


class _Reading(BatchQueue):
    """A queue that a reader fills."""

    def __init__(self, reader: TextReader, epoch: int, skip: int) -> None:
        super().__init__(reader._prefetch, reader._lanes)
        self._reader, self._number = reader._native, epoch
        self._start(skip)

    def reset(self) -> None:
        self._number += 1
        self._start(0)

    def _start(self, skip: int) -> None:
        epoch = self._native.reset()
        try:
            self._reader.start(epoch, self._number, skip)
        except BaseException as error:
            # Nothing will fill this epoch, so nobody may wait for it.
            epoch.fail(error)
            raise
