"""The batches of an executor, and the rules for ending them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

from davy._C import EndOfData

if TYPE_CHECKING:
    from davy.data import BatchQueue


class Step(tuple[Any, ...]):
    """One batch from each lane of a queue. An `Executor` gives each to a replica of its own."""

    __slots__ = ()


def _is_queue(data: object) -> TypeGuard[BatchQueue]:
    from davy.data import BatchQueue

    return isinstance(data, BatchQueue)


class Batches:
    """Hands each item of an iterable to one caller, on any thread."""

    def __init__(self, data: Iterable[Any] | None) -> None:
        self._data, self._ended = data, False
        self._iterator: Iterator[Any] | None = None
        self._lock = threading.RLock()

    def take(self) -> Any:
        with self._lock:
            if self._data is None:
                raise ValueError("Executor: there is neither a feed nor any data")
            if not self._ended:
                if self._iterator is None:
                    self._iterator = iter(self._data)
                try:
                    return next(self._iterator)
                except (StopIteration, EndOfData):
                    pass
                self._close_iterator()
            raise EndOfData("the data has no more batches; reset() starts it again")

    def end(self, error: BaseException | None = None) -> None:
        # First, since a caller that waits for the queue holds the lock.
        if _is_queue(data := self._data):
            data.close()
        self._close_iterator(error)

    def _close_iterator(self, error: BaseException | None = None) -> None:
        """If that fails too, it is a note on `error`, unless that is the end of data."""
        with self._lock:
            iterator, self._iterator, self._ended = self._iterator, None, True
            try:
                if (close := getattr(iterator, "close", None)) is not None:
                    close()
            except EndOfData:
                pass
            except Exception as later:
                if error is None or isinstance(error, EndOfData):
                    later.add_note("this happened in closing the data, which had ended")
                    raise
                error.add_note(f"closing the data then failed too: {later!r}")

    def restart(self, data: Iterable[Any] | None) -> None:
        if _is_queue(old := self._data):
            # A queue that is given again has been reset by its owner, and may be filling.
            if data is None:
                old.reset()
            elif data is not old:
                old.close()
            with self._lock:
                self._data, self._iterator, self._ended = old if data is None else data, None, False
            return
        with self._lock:
            if (
                data is None
                and isinstance(self._data, Iterator)
                and (self._ended or self._iterator is not None)
            ):
                raise ValueError("reset: the data is an iterator, which cannot start again; pass a new one")
            try:
                self.end()
            finally:
                self._data, self._ended = self._data if data is None else data, False
