"""Top-level functions that only ask, or pass a call on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import davy
from davy import _C, _creation, return_types
from davy._C import Tensor

__all__ = [
    "_shape_as_tensor",
    "_softmax_backward_data",
    "detach",
    "detach_",
    "get_device",
    "get_device_module",
    "histogramdd",
    "is_conj",
    "is_distributed",
    "is_inference",
    "is_neg",
    "is_same_size",
    "is_signed",
    "set_default_tensor_type",
    "typename",
]


def _of_method(name: str) -> Callable[..., Any]:
    def call(input: Tensor, *arguments: Any) -> Any:
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input must be a tensor, not {type(input).__name__}")
        return getattr(input, name)(*arguments)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"`Tensor.{name}`, as a function."
    return call


detach = _of_method("detach")
detach_ = _of_method("detach_")
get_device = _of_method("get_device")
is_conj = _of_method("is_conj")
is_distributed = _of_method("is_distributed")
is_inference = _of_method("is_inference")
is_neg = _of_method("is_neg")
is_same_size = _of_method("is_same_size")
is_signed = _of_method("is_signed")


def histogramdd(input: Tensor, bins: int | Sequence[int] | Sequence[Tensor], **options: Any) -> Any:
    """The counts of points, which lie along the last dimension, in a grid of bins, and the grid's edges.

    `bins` gives the number of bins or their edges for each coordinate. The options are `range`, `weight`
    and `density`, as in `histogram`.
    """
    if isinstance(bins, int):
        bins = [bins] * (input.size(-1) if input.dim() else 0)
    counts, *edges = _C.histogramdd(input, bins, **{k: v for k, v in options.items() if v is not None})
    return return_types._define("histogramdd", ("hist", "bin_edges"))((counts, tuple(edges)))


def typename(obj: Any, /) -> str:
    """The dotted name of a tensor's type, of a class or a function, or else of the object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return str(named.__qualname__) if module in (None, "builtins") else f"{module}.{named.__qualname__}"


def set_default_tensor_type(t: Any, /) -> None:
    """As `set_default_dtype`, for a class such as `DoubleTensor` or its name."""
    for dtype, typed in _creation._TypedTensor.by_dtype.items():
        if t is typed or t == f"torch.{typed.__name__}":
            return _C.set_default_dtype(dtype)
        if t == f"torch.cuda.{typed.__name__}" or (
            isinstance(t, _creation._TypedTensor) and t.dtype is dtype
        ):
            raise NotImplementedError("set_default_tensor_type: for a GPU, use set_default_device('cuda')")
    raise TypeError(f"set_default_tensor_type: {t!r} is no type of tensor")


def get_device_module(device: davy.device | str | None = None) -> ModuleType:
    """The module for a kind of device, such as `davy.cpu`; by default, for the accelerator if any."""
    if device is None:
        device = davy.accelerator.current_accelerator() or "cpu"
    kind = davy.device(device).type
    if not isinstance(module := getattr(davy, kind, None), ModuleType):
        raise RuntimeError(f"get_device_module: davy has no module for the device '{kind}'")
    return module


def _shape_as_tensor(input: Tensor) -> Tensor:
    return davy.tensor(input.shape, dtype=davy.int64, device="cpu")


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: davy.dtype) -> Tensor:
    weighted = grad_output * output
    return (weighted - output * weighted.sum(dim, keepdim=True)).to(input_dtype)
