"""The figures of XLA's allocator on the GPU. Without one they are zero."""

from __future__ import annotations

import collections
from typing import Any

from davy.cuda._which import gpu
from davy.xla import _device

__all__ = [
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
]


class _Peak:
    """XLA's own peak cannot be reset. Until that is passed, the most that was seen since stands for it."""

    hidden = 0
    seen = 0


_peaks: dict[int, _Peak] = collections.defaultdict(_Peak)


def _figures(device: Any) -> dict[str, int]:
    index = gpu(device)
    return _device.runtime().memory(index)


def memory_stats(device: Any = None) -> dict[str, int]:
    """The bytes that tensors and the allocator hold, now and at most, under PyTorch's names."""
    if not (_device.has_started() and _device.has_cuda()):
        return {}
    figures, own = _figures(device), _peaks[gpu(device)]
    used, peak = figures.get("bytes_in_use", 0), figures.get("peak_bytes_in_use", 0)
    own.seen = max(own.seen, used, peak if peak > own.hidden else 0)
    return {
        "allocated_bytes.all.current": used,
        "allocated_bytes.all.peak": own.seen,
        "reserved_bytes.all.current": figures.get("pool_bytes", used),
        "reserved_bytes.all.peak": figures.get("peak_pool_bytes", peak),
    }


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold. The results of pending ops hold none yet."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    """The most bytes that were in use; after a reset, a lower bound until the old peak is passed."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    """The bytes that the allocator has taken from the GPU."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    """The most bytes that the allocator has held."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Starts `max_memory_allocated` from what is in use now."""
    if memory_stats(device):
        own = _peaks[gpu(device)]
        own.hidden, own.seen = _figures(device).get("peak_bytes_in_use", 0), 0
        memory_stats(device)


reset_max_memory_allocated = reset_peak_memory_stats


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The bytes that are free and the total, of the share of the GPU that XLA may use."""
    total = _figures(device).get("bytes_limit", 0)
    return total - memory_allocated(device), total


def empty_cache() -> None:
    """Does nothing, since XLA's allocator never gives memory back."""
