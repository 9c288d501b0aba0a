"""The lazy device: its ops wait, and XLA compiles and runs many at once. `docs/xla.md` describes it."""

from __future__ import annotations

from typing import Any

from davy import _C
from davy.xla import _device

__all__ = [
    "default_generator",
    "device",
    "device_count",
    "get_rng_state",
    "initial_seed",
    "is_available",
    "manual_seed",
    "metrics",
    "reset_metrics",
    "set_rng_state",
    "sync",
]

_COUNTS = ("runs", "uploads", "uploaded_bytes", "downloads", "downloaded_bytes")

default_generator = _C._device_generator()


def is_available() -> bool:
    """Whether XLA's runtime is installed. This does not start it."""
    return _device.is_installed()


def device_count() -> int:
    """The number of GPUs or, without any, 1 if XLA's runtime is installed. A process drives one."""
    return _device.gpu_count() or int(is_available())


def device() -> _C.device:
    """The device, as its tensors name it."""
    return _C._from_data(0, None, "xla", True).device


def sync(wait: bool = True) -> None:
    """Runs the pending ops. With `wait`, returns once they have run, or raises a failed one's error."""
    _C._xla_sync(bool(wait))


def metrics() -> dict[str, Any]:
    """Counts of compilations, runs and transfers, and of the ops that ran on the host, in all and by name."""
    counts, on_host = _C._xla_metrics(False)
    made = _device.counts
    return (
        {"compilations": made["compilations"], "disk_hits": made["disk_hits"]}
        | {name: counts.get(name, 0) for name in _COUNTS}
        | {"transfers": counts.get("uploads", 0) + counts.get("downloads", 0)}
        | {"host_fallbacks": sum(on_host.values()), "host_ops": on_host}
    )


def reset_metrics() -> None:
    """Starts the counts of `metrics` from zero."""
    _C._xla_metrics(True)
    _device.counts.clear()


def manual_seed(seed: int) -> None:
    """Starts the device's stream of random numbers anew. `davy.manual_seed` does so too."""
    default_generator.manual_seed(int(seed))


def initial_seed() -> int:
    """The seed from which the device's stream started."""
    return default_generator.initial_seed()


def get_rng_state() -> _C.Tensor:
    """The position of the device's stream, as a tensor of bytes on the CPU."""
    return default_generator.get_state()


def set_rng_state(new_state: _C.Tensor) -> None:
    """Goes to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)
