"""Helpers that belong to no one layer."""

import importlib
from typing import Any

from davy.utils import dlpack, hooks

__all__ = ["dlpack", "hooks"]

# Slow to import, so they wait until they are used.
_LAZY = ["checkpoint", "data"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
