"""The names of PyTorch's built-in operators, by which a selective checkpoint's policy knows a call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import davy
from davy._C import Tensor

_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
# Policies list these, though no call has their names.
_OF_OTHER_DEVICES = """
    _scaled_dot_product_cudnn_attention _scaled_dot_product_efficient_attention
    _scaled_dot_product_flash_attention _scaled_dot_product_fused_attention_overrideable
    _efficient_attention_forward _flash_attention_forward
    _scaled_mm _to_copy convolution_backward upsample_bilinear2d
""".split()
_RENAMED = {
    "scaled_dot_product_attention": _ATTENTION,
    "softmax": "_softmax",
    "log_softmax": "_log_softmax",
    "truediv": "div",
    **{f"conv{kind}{rank}d": "convolution" for kind in ("", "_transpose") for rank in (1, 2, 3)},
    **{f"{kind}_norm": f"native_{kind}_norm" for kind in ("batch", "group", "layer")},
}
_OVERLOADS = ("default", "Tensor", "Scalar", "dim", "dim_IntList")


class Operator:
    """The name of an operator and of its overloads, such as `default`. It cannot be called."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        vars(self).update(dict.fromkeys((*_OVERLOADS, "overloadpacket"), self))

    def __repr__(self) -> str:
        return f"aten.{self.__name__}"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self}: in davy this only names an op for a checkpoint; call the function"
        )


_operator = functools.cache(Operator)


def find(name: str) -> Operator | None:
    """The operator of that name, if davy has such an op."""
    places = vars(davy), vars(davy.nn.functional), vars(Tensor)
    is_public = not name.startswith("_") and any(callable(place.get(name)) for place in places)
    return _operator(name) if is_public or name in (*_RENAMED.values(), *_OF_OTHER_DEVICES) else None


def operator_of(function: str, operands: Sequence[Tensor]) -> Operator:
    """The operator that does the work of a call in PyTorch."""
    name = function.strip("_")
    if name == "linear":
        return _operator("addmm" if len(operands) == 3 else "mm")
    if name in ("matmul", "einsum") and len(operands) > 1:
        low, high = sorted(operand.dim() for operand in operands[:2])
        name = "bmm" if name == "einsum" or low > 2 else "mm" if low == 2 else "mv" if high > 1 else "dot"
    return _operator(_RENAMED.get(name, name))
