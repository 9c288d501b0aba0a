"""The many ways in which `einsum` and `tensordot` take their arguments."""

import operator
import string
from collections.abc import Sequence
from typing import Any, cast

from davy import _C
from davy._C import Tensor

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _subscripts(sublist: Sequence[Any]) -> str:
    if any(index is not ... and not 0 <= index < len(_LETTERS) for index in sublist):
        raise ValueError(f"einsum: subscripts must be Ellipsis or from 0 to 51, not {list(sublist)}")
    return "".join("..." if index is ... else _LETTERS[index] for index in sublist)


def einsum(*args: Any) -> Tensor:
    """Multiplies tensors and sums over the subscripts that the output leaves out.

    Call it as `einsum("ij,jk->ik", a, b)`, `einsum("ij,jk->ik", [a, b])` or
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Without an output, the subscripts that appear once remain,
    in alphabetical order. `...` stands for the dimensions that have no subscript.
    """
    if len(args) < 2:
        raise ValueError("einsum: an equation and an operand are needed, or an operand and its subscripts")
    relevant = args[1] if len(args) == 2 and isinstance(args[1], (list, tuple)) else args
    if _C._has_torch_function(relevant):
        return cast(Tensor, _C._handle_torch_function(einsum, relevant, args, {}))
    if isinstance(args[0], Tensor):
        equation = ",".join(map(_subscripts, args[1::2]))
        if len(args) % 2:
            equation += "->" + _subscripts(args[-1])
        return _C.einsum(equation, args[:-1:2])
    return _C.einsum(args[0], args[1] if len(args) == 2 and isinstance(args[1], (list, tuple)) else args[1:])


def tensordot(
    a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2, out: Tensor | None = None
) -> Tensor:
    """Multiplies two tensors and sums over pairs of dimensions.

    `dims` is a list of dimensions for each tensor, or a count of the last of `a` and the first of `b`.
    """
    if _C._has_torch_function((a, b)):
        return cast(Tensor, _C._handle_torch_function(tensordot, (a, b), (a, b), {"dims": dims, "out": out}))
    pairs: Any = dims
    if isinstance(dims, Tensor):
        pairs = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(pairs, (list, tuple)):
        count, most = operator.index(pairs), min(a.dim(), b.dim())
        if not 0 <= count <= most:
            raise RuntimeError(f"tensordot: dims must be from 0 to {most} for these tensors, not {count}")
        pairs = list(range(-count, 0)), list(range(count))
    if len(pairs) != 2:
        raise ValueError(f"tensordot: dims must have one list for each tensor, not {pairs}")
    return _C.tensordot(a, b, pairs[0], pairs[1], out=out)
