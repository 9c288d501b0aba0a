"""Behaves as on a machine without a CUDA device, since davy can use none."""

from davy.accelerator import device_count, is_available
from davy.cuda import amp

__all__ = [
    "amp",
    "device_count",
    "empty_cache",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]


def is_initialized() -> bool:
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return False


def is_current_stream_capturing() -> bool:
    return False


def manual_seed(seed: int) -> None:
    """Seeds the current device's generator, of which there is none."""


def manual_seed_all(seed: int) -> None:
    """Seeds every device's generator, of which there are none."""


def empty_cache() -> None:
    """Releases unused device memory, of which there is none."""


def synchronize(device: object = None) -> None:
    """Waits for a device's queued work, of which there is none."""
