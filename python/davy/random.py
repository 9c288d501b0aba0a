"""The global stream of random numbers. Seeding it also seeds that of the xla device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from davy import _C

__all__ = [
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

default_generator = _C._default_generator()
_of_device = _C._device_generator()


def manual_seed(seed: int) -> _C.Generator:
    """Starts the stream anew from `seed`. It then gives the numbers that PyTorch gives on a CPU."""
    _of_device.manual_seed(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Starts the stream anew from a seed that the system picks, and returns that."""
    return _of_device.manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    """The seed from which the stream started."""
    return default_generator.initial_seed()


def get_rng_state() -> _C.Tensor:
    """The stream's position, as a tensor of bytes."""
    return default_generator.get_state()


def set_rng_state(new_state: _C.Tensor) -> None:
    """Goes to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[object] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Puts the stream back on leaving, and that of the xla device unless `devices` is empty."""
    streams = [default_generator] + [_of_device] * (devices is None or bool(list(devices)))
    states = [(stream, stream.get_state()) for stream in streams if enabled]
    try:
        yield
    finally:
        for stream, state in states:
            stream.set_state(state)
