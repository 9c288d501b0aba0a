"""Reads the `device` argument of the functions in `davy.cuda`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from davy import _C
from davy.xla import _device

if TYPE_CHECKING:
    from davy.xla._runtime import Runtime


def gpu(device: Any) -> Runtime:
    runtime = _device.require("cuda")
    if device is not None:
        named = _C.device(device)
        if named.type not in ("cuda", "xla"):
            raise ValueError(f"expected a cuda device, but got {named}")
        # Entering a device checks its number.
        with named:
            pass
    return runtime
