"""Answers the questions that scripts ask about accelerators. The one that davy drives is `davy.cuda`'s."""

from davy import _C
from davy.cuda import current_device as current_device_index
from davy.cuda import current_stream, device_count, empty_cache, is_available, synchronize
from davy.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "current_stream",
    "device_count",
    "empty_cache",
    "is_available",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _C.device | None:
    """The kind of accelerator, if there is one."""
    return _C.device("cuda") if is_available() else None
