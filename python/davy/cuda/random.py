"""The GPU's stream of random numbers, which is that of `davy.xla`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from davy import _C, xla
from davy.cuda._which import gpu
from davy.xla import _device, initial_seed, manual_seed

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]

manual_seed_all = manual_seed


def seed() -> None:
    """Starts the GPU's stream anew from a seed that the system picks."""
    xla.default_generator.seed()


seed_all = seed


def get_rng_state(device: Any = "cuda") -> _C.Tensor:
    """The position of the GPU's stream. PyTorch's GPU streams have another form."""
    gpu(device)
    return xla.get_rng_state()


def set_rng_state(new_state: _C.Tensor, device: Any = "cuda") -> None:
    """Goes to a position that `get_rng_state` gave."""
    gpu(device)
    xla.set_rng_state(new_state)


def get_rng_state_all() -> list[_C.Tensor]:
    """The position of the process's one stream, once for each GPU."""
    return [get_rng_state() for _ in range(_device.gpu_count())]


def set_rng_state_all(new_states: Iterable[_C.Tensor]) -> None:
    """Goes to the positions that `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
