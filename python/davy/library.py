"""Operators that a program defines in Python, and finds again under `davy.ops`."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from davy.autograd import Function
from davy.utils._pytree import tree_leaves

__all__ = ["custom_op", "register_autograd", "register_fake"]

_Body = Callable[..., Any]


class _Operator:
    """A function with, if one was registered, its own derivative and its own form for the meta device."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._body: _Body | None = None
        self._fake: _Body | None = None
        self._derivative: type[Function] | None = None

    @property
    def default(self) -> _Operator:
        return self

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        is_meta = any(getattr(argument, "is_meta", False) for argument in tree_leaves((args, kwargs)))
        body = self._fake if is_meta and self._fake else self._body
        if body is None:
            raise NotImplementedError(f"{self._name} has no implementation for the CPU")
        return body(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._derivative is None or self._body is None:
            return self._run(*args, **kwargs)
        call = inspect.signature(self._body).bind(*args, **kwargs)
        call.apply_defaults()
        return self._derivative.apply(call.kwargs, *call.args)

    def register_fake(self, fn: _Body, /) -> _Body:
        """Gives the function that makes its results for tensors without values."""
        self._fake = fn
        return fn

    def register_autograd(self, backward: _Body, /, *, setup_context: _Body | None = None) -> None:
        """Gives its derivative, as the two methods of an `autograd.Function`."""

        def forward(ctx: Any, keywords: dict[str, Any], *args: Any) -> Any:
            output = self._run(*args, **keywords)
            if setup_context is not None:
                extra = {"keyword_only_inputs": keywords} if keywords else {}
                setup_context(ctx=ctx, inputs=args, output=output, **extra)
            return output

        def gradients(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            # The user's function knows nothing of the keywords that came first.
            needs, ctx.needs_input_grad = ctx.needs_input_grad, ctx.needs_input_grad[1:]
            try:
                results = backward(ctx, *grads)
            finally:
                ctx.needs_input_grad = needs
            return None, *(results if isinstance(results, tuple) else (results,))

        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
        self._derivative = type(self._name.replace("::", "_"), (Function,), methods)


# An entry may have no body: libraries describe the operators of their compiled extensions too.
_operators: dict[str, _Operator] = {}


def _operator(op: str | _Operator) -> _Operator:
    if isinstance(op, _Operator):
        return op
    if not re.fullmatch(r"\w+::\w+", op):
        raise ValueError(f"an operator's name must be like 'library::name', not {op!r}")
    return _operators.setdefault(op, _Operator(op))


def custom_op(
    name: str,
    fn: _Body | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Iterable[str] | None = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Makes `fn` the operator `name`. davy sees the ops inside it, so the schema and writes go unread."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    operator = _operator(name)
    if device_types is None or "cpu" in device_types:
        operator._body = fn
    return operator


def register_fake(op: str | _Operator, func: _Body | None = None, /, *, lib: Any = None) -> Any:
    """Gives the function that makes an operator's results for tensors without values."""
    return _operator(op).register_fake if func is None else _operator(op).register_fake(func)


def register_autograd(
    op: str | _Operator, backward: _Body, /, *, setup_context: _Body | None = None, lib: Any = None
) -> None:
    """Gives an operator's derivative, as the two methods of an `autograd.Function`."""
    _operator(op).register_autograd(backward, setup_context=setup_context)
