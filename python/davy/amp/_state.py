"""Autocast's settings for one thread. Those of an accelerator that is absent are only recorded."""

import threading
from typing import Any

from davy import _C
from davy.xla import _device

__all__ = [
    "autocast_decrement_nesting",
    "autocast_increment_nesting",
    "clear_autocast_cache",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_cache_enabled",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "set_autocast_cache_enabled",
    "set_autocast_cpu_dtype",
    "set_autocast_cpu_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_autocast_gpu_dtype",
]

DEFAULT_DTYPES = {
    **dict.fromkeys(("cpu", "xla", "hpu"), _C.bfloat16),
    **dict.fromkeys(("cuda", "mps", "xpu", "mtia", "maia", "ipu"), _C.float16),
}
clear_autocast_cache = _C.clear_autocast_cache


class _Settings(threading.local):
    def __init__(self) -> None:
        self.enabled, self.dtypes = dict.fromkeys(DEFAULT_DTYPES, False), dict(DEFAULT_DTYPES)
        self.caches, self.depth = True, 0

    def publish(self) -> None:
        on_cpu, on_device = self._lower("cpu"), self._lower("cuda") or self._lower("xla")
        _C._set_autocast(on_cpu, on_device, self.caches and self.depth > 0)

    def _lower(self, kind: str) -> _C.dtype | None:
        return self.dtypes[kind] if self.enabled[kind] and _is_present(kind) else None


def _is_present(kind: str) -> bool:
    return kind in ("cpu", "xla") or (kind == "cuda" and _device.has_cuda())


_settings = _Settings()


def _kind(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise TypeError(f"autocast: the device type must be a str, not {type(device_type).__name__}")
    if (kind := device_type.partition(":")[0]) not in DEFAULT_DTYPES:
        raise RuntimeError(f"autocast: the device type must be one of {list(DEFAULT_DTYPES)}, not {kind!r}")
    return kind


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is in an autocast region for that kind of device."""
    return _settings.enabled[_kind(device_type)]


def set_autocast_enabled(device_type: Any = "cuda", enabled: bool | None = None) -> None:
    """Switches autocast for a kind of device; given only the flag, for `cuda`."""
    if enabled is None:
        device_type, enabled = "cuda", device_type
    if not isinstance(enabled, bool):
        raise TypeError(f"autocast: enabled must be a bool, not {type(enabled).__name__}")
    _settings.enabled[_kind(device_type)] = enabled
    _settings.publish()


def get_autocast_dtype(device_type: str) -> _C.dtype:
    """The type to which autocast lowers products on that kind of device."""
    return _settings.dtypes[_kind(device_type)]


def set_autocast_dtype(device_type: str, dtype: _C.dtype) -> None:
    """Sets the type to which autocast lowers products on that kind of device."""
    if not (isinstance(dtype, _C.dtype) and dtype.is_floating_point):
        raise TypeError(f"autocast: the dtype must be a floating-point type, not {dtype!r}")
    _settings.dtypes[_kind(device_type)] = dtype
    _settings.publish()


def is_autocast_cache_enabled() -> bool:
    """Whether a weight is converted once in a region, however often it is used."""
    return _settings.caches


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Sets whether a weight is converted once in a region, however often it is used."""
    _settings.caches = bool(enabled)
    _settings.publish()


def autocast_increment_nesting() -> int:
    """Counts one more open region, and returns their number."""
    _settings.depth += 1
    _settings.publish()
    return _settings.depth


def autocast_decrement_nesting() -> int:
    """Counts one open region less, and returns their number."""
    _settings.depth -= 1
    _settings.publish()
    return _settings.depth


def is_autocast_cpu_enabled() -> bool:
    """An older way to write `is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def set_autocast_cpu_enabled(enabled: bool) -> None:
    """An older way to write `set_autocast_enabled("cpu", enabled)`."""
    set_autocast_enabled("cpu", enabled)


def get_autocast_cpu_dtype() -> _C.dtype:
    """An older way to write `get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def set_autocast_cpu_dtype(dtype: _C.dtype) -> None:
    """An older way to write `set_autocast_dtype("cpu", dtype)`."""
    set_autocast_dtype("cpu", dtype)


def get_autocast_gpu_dtype() -> _C.dtype:
    """An older way to write `get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


def set_autocast_gpu_dtype(dtype: _C.dtype) -> None:
    """An older way to write `set_autocast_dtype("cuda", dtype)`."""
    set_autocast_dtype("cuda", dtype)
