"""Reads the `device` argument of the functions in `davy.cuda`."""

from __future__ import annotations

from typing import Any

from davy import _C
from davy.xla import _device


def gpu(device: Any) -> int:
    """The number of that GPU, by default the current one. Asking about a GPU does not choose it."""
    current = _device.find("cuda", None)
    if device is None:
        return current
    if (named := _C.device(device)).type not in ("cuda", "xla"):
        raise ValueError(f"expected a cuda device, but got {named}")
    return _device.find("cuda", named.index)
