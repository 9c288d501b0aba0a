"""The `_foreach_` ops, which apply one op to each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from davy import _ops
from davy._C import Tensor

_UNARY = "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg"
_MORE_UNARY = "reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
_OTHERS = "add sub mul div pow lerp clamp_min clamp_max"


def _calls(name: str, arguments: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The arguments of each call: an item of each list, and whatever is no list."""
    lengths = {len(argument) for argument in arguments if isinstance(argument, list | tuple)}
    if not lengths:
        raise TypeError(f"{name}: a list of tensors is needed")
    if len(lengths) > 1 or 0 in lengths:
        raise RuntimeError(
            f"{name}: the lists must have one length, which is not 0, but have {sorted(lengths)}"
        )
    count = lengths.pop()
    return zip(*(x if isinstance(x, list | tuple) else [x] * count for x in arguments), strict=True)


def _define(name: str, op: Callable[..., Tensor]) -> None:
    def for_each(*arguments: Any, **keywords: Any) -> Sequence[Tensor]:
        results = tuple(op(*call, **keywords) for call in _calls(for_each.__name__, arguments))
        return arguments[0] if name.endswith("_") else results

    for_each.__name__ = for_each.__qualname__ = f"_foreach_{name}"
    for_each.__doc__ = f"`{name}` of each tensor in a list. Other lists give an argument to each call."
    globals()[for_each.__name__] = for_each


def _define_scaled(name: str) -> None:
    """`addcmul` and its kin take their factors by position: one, a list, or a vector."""
    op = getattr(Tensor, name)
    _define(name, lambda x, a, b, value: op(x, a, b, value=value))
    spread = globals()[f"_foreach_{name}"]

    def scaled(self: Any, tensor1: Any, tensor2: Any, value: Any = 1, *, scalars: Any = None) -> Any:
        factors = value if scalars is None else scalars
        return spread(self, tensor1, tensor2, factors.tolist() if isinstance(factors, Tensor) else factors)

    scaled.__name__ = scaled.__qualname__ = spread.__name__
    scaled.__doc__ = spread.__doc__
    globals()[spread.__name__] = scaled


def _norm(x: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return x.norm(ord, dtype=dtype)


def _powsum(x: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return x.to(dtype or x.dtype).abs().pow(ord).sum()


for _name in f"{_UNARY} {_MORE_UNARY} {_OTHERS}".split():
    _define(_name, getattr(_ops, _name))
    _define(f"{_name}_", getattr(Tensor, f"{_name}_"))
for _name in ("clone", "max", "mm", "copy_", "zero_"):
    _define(_name, getattr(Tensor, _name))
for _suffix in ("", "_"):
    _define(f"maximum{_suffix}", getattr(Tensor, f"clamp_min{_suffix}"))
    _define(f"minimum{_suffix}", getattr(Tensor, f"clamp_max{_suffix}"))
    _define_scaled(f"addcmul{_suffix}")
    _define_scaled(f"addcdiv{_suffix}")
_define("norm", _norm)
_define("powsum", _powsum)

__all__ = [name for name in globals() if name.startswith("_foreach_")]
