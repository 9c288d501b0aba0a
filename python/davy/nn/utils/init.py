"""Modules whose parameters are left to be filled."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from davy.nn.modules.module import Module

__all__ = ["skip_init"]

_M = TypeVar("_M", bound=Module)


def skip_init(module_cls: Callable[..., _M], *args: Any, **kwargs: Any) -> _M:
    """Builds a module without drawing its starting values. Its class must take a `device`."""
    is_module = isinstance(module_cls, type) and issubclass(module_cls, Module)
    if not is_module or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init needs a Module class that takes a device, but got {module_cls!r}")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, **kwargs, device="meta").to_empty(device=device)
