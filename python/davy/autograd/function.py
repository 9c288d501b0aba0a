"""Ops whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from davy import _C
from davy._C import Tensor
from davy.autograd.grad_mode import no_grad

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]


class FunctionCtx:
    """What `forward` leaves for `backward`. Attributes may be set on it freely."""

    needs_input_grad: tuple[bool, ...]
    _saved: tuple[Tensor | None, ...] | None = ()
    _dirty: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `backward`, which refuses to run if one has since been changed in place."""
        for index, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward: argument {index} is a {type(tensor).__name__}, not a tensor"
                )
        self._saved = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps nothing, since only forward mode would read the tensors."""

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Names the inputs that `forward` changed in place."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Names the outputs through which no gradient flows."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, or None, for an output that no gradient reached."""
        self._materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        if self._saved is None:
            raise RuntimeError("saved_tensors can be read only while forward or backward runs")
        return self._saved

    saved_variables = saved_tensors


def _positions(values: tuple[Any, ...]) -> list[bool]:
    return [isinstance(value, Tensor) for value in values]


def _tensors(values: tuple[Any, ...]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _spread(tensors: list[Any], positions: list[bool]) -> tuple[Any, ...]:
    remaining = iter(tensors)
    return tuple(next(remaining) if is_tensor else None for is_tensor in positions)


def _with_class_of(old: Tensor, new: Tensor) -> Tensor:
    if type(old) is Tensor or not _C._has_torch_function_unary(old):
        return new
    result = new.as_subclass(type(old))
    vars(result).update(vars(old))
    return result


def _run_backward(
    cls: type[Function], ctx: FunctionCtx, layout: list[list[bool]], grads: list[Any], saved: list[Any]
) -> list[Tensor | None]:
    """`layout` says which of the inputs, the outputs and the saved values were tensors."""
    inputs, outputs, kept = layout
    derivatives = {cls.backward, cls.vjp} - {Function.backward}
    if len(derivatives) > 1:
        raise RuntimeError(f"{cls.__name__} must define backward or vjp, which mean the same, but not both")
    ctx._saved = _spread(saved, kept)
    try:
        result = next(iter(derivatives), Function.backward)(ctx, *_spread(grads, outputs))
    finally:
        ctx._saved = None
    results = result if isinstance(result, tuple) else (result,)
    name = f"{cls.__name__}.backward"
    if len(results) < len(inputs) or any(extra is not None for extra in results[len(inputs) :]):
        raise RuntimeError(
            f"{name} must return {len(inputs)} gradients, one for each input, not {len(results)}"
        )
    for index, (grad, is_tensor) in enumerate(zip(results, inputs, strict=False)):
        if grad is not None and not is_tensor:
            raise RuntimeError(f"{name} must return None for input {index}, which is not a tensor")
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(
                f"{name} must return a tensor or None for input {index}, not {type(grad).__name__}"
            )
    return [grad for grad, is_tensor in zip(results, inputs, strict=False) if is_tensor]


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Computes the outputs. It takes `ctx` first, unless the class has `setup_context`."""
        raise NotImplementedError("a subclass of Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """If defined, fills `ctx` after `forward` has run."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Returns one gradient for each input, given one for each output."""
        raise NotImplementedError(
            "a subclass of Function must define backward for gradients to flow through it"
        )

    vjp = backward

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and records `backward` as its derivative."""
        takes_ctx = cls.setup_context is Function.setup_context
        if kwargs or not takes_ctx:
            bound = inspect.signature(cls.forward).bind(*[None] * takes_ctx, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[takes_ctx:], bound.kwargs
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args)
        with no_grad():
            result = cls.forward(ctx, *args, **kwargs) if takes_ctx else cls.forward(*args, **kwargs)
            cls.setup_context(ctx, args, result)
        if not any(ctx.needs_input_grad) or not _C.is_grad_enabled() or _C.is_inference_mode_enabled():
            return result

        outputs = result if isinstance(result, tuple) else (result,)
        groups = (args, outputs, ctx.saved_tensors, ctx._dirty, ctx._non_differentiable)
        # The node holds `ctx`, so `ctx` must not hold tensors that lead to the node.
        ctx._saved, ctx._dirty, ctx._non_differentiable = None, (), ()
        backward = functools.partial(_run_backward, cls, ctx, [_positions(group) for group in groups[:3]])
        recorded = _C._record_function(
            f"{cls.__name__}Backward", backward, ctx._materialize, [*map(_tensors, groups)]
        )
        replaced = zip(outputs, _spread(recorded, _positions(outputs)), strict=True)
        outputs = tuple(old if new is None else _with_class_of(old, new) for old, new in replaced)
        return outputs if isinstance(result, tuple) else outputs[0]


class InplaceFunction(Function):
    """An older base class, which `Function` has replaced."""


class _RefuseGradient(Function):
    @staticmethod
    def forward(ctx: Any, grad: Tensor, *_sources: Tensor) -> Tensor:
        return grad

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise RuntimeError("a function marked once_differentiable cannot be differentiated twice")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that is not written in differentiable ops, so that a second derivative raises."""

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            result = fn(ctx, *grads)
        sources = _tensors((*grads, *ctx.saved_tensors))
        results = result if isinstance(result, tuple) else (result,)
        return tuple(grad if grad is None else _RefuseGradient.apply(grad, *sources) for grad in results)

    return backward
