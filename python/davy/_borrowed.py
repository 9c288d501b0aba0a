"""Small functions that libraries borrow from PyTorch's top level."""

from __future__ import annotations

from types import ModuleType

import davy
from davy._C import Tensor

__all__ = ["_shape_as_tensor", "_softmax_backward_data", "get_device_module"]


def get_device_module(device: davy.device | str | None = None) -> ModuleType:
    """The module for a kind of device, such as `davy.cpu`."""
    kind = "cpu" if device is None else davy.device(device).type
    if not isinstance(module := getattr(davy, kind, None), ModuleType):
        raise RuntimeError(f"get_device_module: davy has no module for the device '{kind}'")
    return module


def _shape_as_tensor(input: Tensor) -> Tensor:
    return davy.tensor(input.shape, dtype=davy.int64, device="cpu")


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: davy.dtype) -> Tensor:
    weighted = grad_output * output
    return (weighted - output * weighted.sum(dim, keepdim=True)).to(input_dtype)
