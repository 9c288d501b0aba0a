"""Branches and loops that take their parts as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import davy
from davy import _C
from davy._C import Tensor

__all__ = ["cond", "while_loop"]


def _check_predicate(op: str, pred: object) -> None:
    if not isinstance(pred, bool | int | float | davy.SymBool | Tensor):
        raise RuntimeError(f"{op}: the predicate must be a bool or a tensor, not {type(pred).__name__}")
    if isinstance(pred, Tensor) and pred.numel() != 1:
        raise RuntimeError(f"{op}: the predicate must have one element, but has shape {list(pred.shape)}")


def _check_parts(op: str, first: object, second: object, operands: object) -> None:
    if not (callable(first) and callable(second)):
        raise RuntimeError(f"{op}: two functions are needed, not {first!r} and {second!r}")
    if not isinstance(operands, tuple | list):
        raise RuntimeError(f"{op}: the operands must be a tuple or a list, not {type(operands).__name__}")


def _chosen(pred: Tensor, yes: Any, no: Any) -> Any:
    if not (isinstance(yes, Tensor) and isinstance(no, Tensor)):
        if isinstance(yes, Tensor) or isinstance(no, Tensor) or yes != no:
            raise RuntimeError(f"cond: only tensors can differ between exported branches, not {yes} and {no}")
        return yes
    if yes.dtype != no.dtype or yes.shape != no.shape:
        forms = " and ".join(f"{side.dtype} {list(side.shape)}" for side in (yes, no))
        raise RuntimeError(f"cond: exported branches must give one type and shape, not {forms}")
    return davy.where(pred, yes, no)


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands)` if `pred` holds, or else `false_fn(*operands)`.

    An exported program whose predicate is a tensor computes both branches, and picks between their results.
    """
    _check_predicate("cond", pred)
    _check_parts("cond", true_fn, false_fn, operands)
    if not (isinstance(pred, Tensor) and _C._is_tracing()):
        return (true_fn if pred else false_fn)(*operands)
    from davy.utils._pytree import tree_flatten, tree_unflatten

    (yes, nesting), (no, other) = (tree_flatten(branch(*operands)) for branch in (true_fn, false_fn))
    if nesting != other:
        raise RuntimeError(
            f"cond: exported branches must nest their results alike, not {nesting} and {other}"
        )
    holds = pred.reshape(()).bool()
    return tree_unflatten([_chosen(holds, *pair) for pair in zip(yes, no, strict=True)], nesting)


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]
) -> Any:
    """Replaces the carried values by `body_fn(*values)` for as long as `cond_fn(*values)` holds."""
    _check_parts("while_loop", cond_fn, body_fn, carried_inputs)
    values = result = carried_inputs
    while True:
        _check_predicate("while_loop", pred := cond_fn(*values))
        if not pred:
            return result
        result = body_fn(*values)
        values = result if isinstance(result, tuple | list) else (result,)
        if len(values) != len(carried_inputs):
            raise RuntimeError(
                f"while_loop: the body takes {len(carried_inputs)} values, but gave {len(values)}"
            )
