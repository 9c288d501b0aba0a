"""A bounded blocking queue of batches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from davy._batches import Step as Step
from davy._C import EndOfData, Tensor, _Epoch, _Queue
from davy.data._checks import whole
from davy.ragged import Ragged


class TextBatch(NamedTuple):
    """The word ids of some texts, and the number of each one's class."""

    tokens: Ragged
    labels: Tensor


def _seconds(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"BatchQueue: the timeout must be 0 or more seconds, or None, not {timeout}")
    return timeout


def _pop(epoch: _Epoch, lane: int | None, timeout: float | None) -> list[Any]:
    popped = epoch.pop(lane, _seconds(timeout))
    return [TextBatch(Ragged(*item[:2]), item[2]) if was_read else item for was_read, item in popped]


class BatchQueue:
    """Carries batches between threads, and deals them in turn to `lanes`, one for each replica.

    Each lane holds `capacity / lanes` batches, rounded up. Iterating gives the batches of the current epoch;
    with several lanes, it gives a `Step` of one from each.
    A wait that passes its `timeout` raises `TimeoutError`.
    """

    def __init__(self, capacity: int, lanes: int = 1) -> None:
        self._capacity = whole("BatchQueue", "capacity", capacity)
        self._lanes = whole("BatchQueue", "lanes", lanes)
        self._native = _Queue(self._capacity, self._lanes)

    @property
    def capacity(self) -> int:
        """As it was given."""
        return self._capacity

    @property
    def lanes(self) -> int:
        """As it was given."""
        return self._lanes

    def waiting(self) -> int:
        """The number of batches in all lanes now."""
        return self._native.epoch().waiting()

    def push(self, batch: Any, timeout: float | None = None) -> bool:
        """Waits for room in the next lane. Gives `False` if the queue is closed, or reset meanwhile."""
        return self._native.epoch().push(batch, _seconds(timeout))

    def pop(self, lane: int | None = None, timeout: float | None = None) -> Any:
        """Waits for a lane's next batch, or else for what iteration would give. Ends with `EndOfData`."""
        lane = None if lane is None else whole("BatchQueue.pop", "lane", lane, 0)
        if not (batches := _pop(self._native.epoch(), lane, timeout)):
            raise EndOfData("the queue has no more batches; reset() starts a new epoch")
        return Step(batches) if lane is None and self._lanes > 1 else batches[0]

    @contextlib.contextmanager
    def _producing(self, epoch: _Epoch) -> Iterator[Callable[..., bool]]:
        try:
            yield lambda batch, timeout=None: epoch.push(batch, _seconds(timeout))
        except BaseException as error:
            _fail(epoch, error)
            raise
        epoch.close()

    def producer(self) -> contextlib.AbstractContextManager[Callable[..., bool]]:
        """`with queue.producer() as push:` pushes to this epoch only, and then closes or fails it."""
        return self._producing(self._native.epoch())

    def close(self) -> None:
        """Refuses further batches. Those in the queue can still be popped."""
        self._native.epoch().close()

    def fail(self, error: BaseException) -> None:
        """Has `error` raised in every producer, and in every consumer after the earlier batches."""
        _fail(self._native.epoch(), error)

    def reset(self) -> None:
        """Starts a new epoch, open and empty. Whoever waits in the old one finds that it has ended."""
        self._native.reset()

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _fail(epoch: _Epoch, error: BaseException) -> None:
    if isinstance(error, StopIteration):
        # As it is, it would end a consumer's loop in silence.
        error, cause = RuntimeError("the producer of the batches raised StopIteration"), error
        error.__cause__ = cause
    if isinstance(error, EndOfData | GeneratorExit):
        epoch.close()
    else:
        epoch.fail(error)


class _Batches:
    """The rest of one epoch. Unlike a generator, it can be shared by threads and outlives a Ctrl-C."""

    def __init__(self, queue: BatchQueue) -> None:
        self._queue, self._epoch = queue, queue._native.epoch()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not (batches := _pop(self._epoch, None, None)):
            raise StopIteration
        return Step(batches) if self._queue.lanes > 1 else batches[0]

    def close(self) -> None:
        self._epoch.close()
