"""The `_copy` forms of view ops, which give the same elements in new, contiguous memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from davy import _C, _ops
from davy._C import Tensor

__all__ = [
    "alias_copy",
    "as_strided_copy",
    "detach_copy",
    "diagonal_copy",
    "expand_copy",
    "permute_copy",
    "select_copy",
    "slice_copy",
    "split_copy",
    "split_with_sizes_copy",
    "squeeze_copy",
    "t_copy",
    "transpose_copy",
    "unbind_copy",
    "unfold_copy",
    "unsqueeze_copy",
    "view_as_complex_copy",
    "view_as_real_copy",
    "view_copy",
]


def _copied(view: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return view.clone(memory_format=_C.contiguous_format)
    if out.dtype is not view.dtype:
        raise RuntimeError(f"out must have type {view.dtype}, not {out.dtype}")
    if _C.is_grad_enabled() and (view.requires_grad or out.requires_grad):
        raise RuntimeError("gradients cannot flow through out=, but an argument requires them")
    return (out if out.shape == view.shape else out.resize_(view.shape)).copy_(view)


def _copying(name: str, view: Callable[..., Any]) -> Callable[..., Any]:
    def copy(input: Tensor, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        views = view(input, *arguments, **keywords)
        if isinstance(views, Tensor):
            return _copied(views, out)
        if out is not None and len(out) != len(views):
            raise RuntimeError(f"{name}_copy: out must hold {len(views)} tensors, not {len(out)}")
        return tuple(map(_copied, views, out or [None] * len(views)))

    copy.__name__ = copy.__qualname__ = f"{name}_copy"
    copy.__doc__ = f"What `{name}` gives, in new and contiguous memory."
    return copy


def _slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return input.transpose(0, dim)[start:end:step].transpose(0, dim)


alias_copy = _copying("alias", lambda input: input)
as_strided_copy = _copying("as_strided", Tensor.as_strided)
detach_copy = _copying("detach", Tensor.detach)
diagonal_copy = _copying("diagonal", Tensor.diagonal)
expand_copy = _copying("expand", Tensor.expand)
permute_copy = _copying("permute", Tensor.permute)
select_copy = _copying("select", Tensor.select)
slice_copy = _copying("slice", _slice)
split_copy = _copying("split", Tensor.split)
split_with_sizes_copy = _copying("split_with_sizes", Tensor.split_with_sizes)
squeeze_copy = _copying("squeeze", Tensor.squeeze)
t_copy = _copying("t", Tensor.t)
transpose_copy = _copying("transpose", Tensor.transpose)
unbind_copy = _copying("unbind", Tensor.unbind)
unfold_copy = _copying("unfold", Tensor.unfold)
unsqueeze_copy = _copying("unsqueeze", Tensor.unsqueeze)
view_copy = _copying("view", Tensor.view)
view_as_complex_copy = _copying("view_as_complex", _ops.view_as_complex)
view_as_real_copy = _copying("view_as_real", _ops.view_as_real)
