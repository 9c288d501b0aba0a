"""Forms of calls that older PyTorch programs use. The parser asks here after it has refused a call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from davy import _C
from davy._C import Tensor

_Arguments = tuple[Any, ...]
_Rewritten = tuple[_Arguments, dict[str, Any]] | None


def _factor_first(keyword: str, operands: int) -> Callable[[_Arguments], _Rewritten]:
    """As in `x.add_(-lr, grad)` and `x.addcmul_(value, a, b)`."""

    def rule(args: _Arguments) -> _Rewritten:
        return ((args[0], *args[2:]), {keyword: args[1]}) if len(args) == operands + 2 else None

    return rule


def _scaled_product(args: _Arguments) -> _Rewritten:
    """As in `x.addmm_(beta, alpha, a, b)` and `addmm(beta, x, alpha, a, b)`, where `alpha` may be absent."""
    if len(args) not in (4, 5):
        return None
    input, beta = args[:2] if isinstance(args[0], Tensor) else args[1::-1]
    return (input, *args[-2:]), dict(zip(("beta", "alpha"), (beta, *args[2:-2]), strict=False))


def _out_and_dtype_by_position(args: _Arguments) -> _Rewritten:
    if len(args) not in (5, 6):
        return None
    return args[:4], {"dtype" if isinstance(x, _C.dtype) else "out": x for x in args[4:] if x is not None}


def _without_cudnn_flag(args: _Arguments) -> _Rewritten:
    return (args[:5], {}) if len(args) == 6 and isinstance(args[5], bool) else None


_OUTDATED = {
    **dict.fromkeys(["add", "sub"], _factor_first("alpha", 1)),
    **dict.fromkeys(["addcdiv", "addcmul"], _factor_first("value", 2)),
    **dict.fromkeys(["addbmm", "addmm", "addmv", "addr", "baddbmm"], _scaled_product),
}
_RULES = {
    **_OUTDATED,
    **dict.fromkeys(["norm", "normalize"], _out_and_dtype_by_position),
    **dict.fromkeys(["group_norm", "layer_norm"], _without_cudnn_flag),
}


def rewrite(name: str, args: _Arguments, kwargs: dict[str, Any]) -> tuple[_Arguments, list[Any]] | None:
    """The call in today's form, with its keywords as pairs, if it is in an older one."""
    op = name.removesuffix("_")
    if op not in _RULES or (rewritten := _RULES[op](args)) is None:
        return None
    args, named = rewritten
    if op in _OUTDATED:
        if any(isinstance(factor, Tensor) and factor.dim() for factor in named.values()):
            return None
        warnings.warn(f"{name}: this form is outdated; pass {' and '.join(named)} by keyword", stacklevel=2)
    return args, [*named.items(), *kwargs.items()]
