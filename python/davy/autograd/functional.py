"""Jacobians, Hessians and their products with vectors, for functions from tensors to tensors.

Inputs and outputs are one tensor or a tuple of them, and results nest alike. `create_graph` makes a result
differentiable. `strict` raises where an output does not depend on an input, which otherwise gives zeros.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import davy
from davy import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Tensors = tuple[Tensor, ...]
_Function = Callable[..., Any]


@dataclasses.dataclass
class _Call:
    """One call of a public function."""

    name: str
    create_graph: bool
    strict: bool

    def tensors(self, what: str, value: Any) -> _Tensors:
        items = value if isinstance(value, tuple) else (value,)
        for item in items:
            if not isinstance(item, Tensor):
                raise TypeError(
                    f"{self.name}: {what} must be a tensor or a tuple of tensors, not {type(item).__name__}"
                )
        return items

    def fresh(self, tensors: _Tensors) -> _Tensors:
        """Tensors with an edge each to themselves, since the same one may be given twice."""
        return tuple(
            x.view_as(x) if self.create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in tensors
        )

    def evaluate(self, func: _Function, inputs: Any) -> tuple[_Tensors, Any, _Tensors]:
        """The inputs that `func` was given, its result, and that as a tuple."""
        given = self.fresh(self.tensors("the inputs", inputs))
        result = func(*given)
        return given, result, self.tensors("the function's result", result)

    def vectors(self, v: Any, like: _Tensors) -> _Tensors:
        if v is None:
            if len(like) != 1 or like[0].numel() != 1:
                raise RuntimeError(f"{self.name}: v can be left out only where it would have one element")
            return (davy.ones_like(like[0]),)
        vectors = self.tensors("v", v)
        given, wanted = ([list(x.shape) for x in tensors] for tensors in (vectors, like))
        if given != wanted:
            raise RuntimeError(f"{self.name}: v must have the shapes {wanted}, not {given}")
        return vectors

    def pull(self, outputs: _Tensors, inputs: _Tensors, seeds: _Tensors, record: bool) -> _Tensors:
        """The product of `seeds` with the Jacobian, as one tensor for each input."""
        flowing = [index for index, output in enumerate(outputs) if output.requires_grad]
        if self.strict and len(flowing) < len(outputs):
            raise RuntimeError(f"{self.name}: an output depends on no input, which strict=True refuses")
        grads: Iterable[Tensor | None] = [None] * len(inputs)
        if flowing:
            ends, starts = [outputs[index] for index in flowing], [seeds[index] for index in flowing]
            grads = davy.autograd.grad(ends, inputs, starts, True, record, allow_unused=True)
        products = []
        for index, (grad, x) in enumerate(zip(grads, inputs, strict=True)):
            if self.strict and (grad is None or (record and not grad.requires_grad)):
                what = "an output" if grad is None else "a derivative"
                raise RuntimeError(
                    f"{self.name}: {what} does not depend on input {index}, which strict=True refuses"
                )
            products.append(davy.zeros_like(x, requires_grad=record) if grad is None else grad)
        return tuple(products)

    def shaped(self, tensors: _Tensors, like: Any) -> Any:
        tensors = tensors if self.create_graph else tuple(x.detach() for x in tensors)
        return tensors if isinstance(like, tuple) else tensors[0]

    def vjp(self, func: _Function, inputs: Any, v: Any) -> tuple[Any, Any]:
        with davy.enable_grad():
            given, result, outputs = self.evaluate(func, inputs)
            products = self.pull(outputs, given, self.vectors(v, outputs), self.create_graph)
        return self.shaped(outputs, result), self.shaped(products, inputs)

    def jvp(self, func: _Function, inputs: Any, v: Any) -> tuple[Any, Any]:
        with davy.enable_grad():
            given, result, outputs = self.evaluate(func, inputs)
            # A pullback is linear in its seeds, so its own pullback is the push forward.
            seeds = tuple(davy.zeros_like(output, requires_grad=True) for output in outputs)
            pulled = self.pull(outputs, given, seeds, True)
            products = self.pull(pulled, seeds, self.vectors(v, given), self.create_graph)
        return self.shaped(outputs, result), self.shaped(products, result)

    def jacobian(self, func: _Function, inputs: Any, vectorize: bool, strategy: str) -> Any:
        if strategy not in ("reverse-mode", "forward-mode"):
            raise AssertionError(
                f"{self.name}: the strategy must be reverse-mode or forward-mode, not {strategy!r}"
            )
        if vectorize and self.strict:
            raise RuntimeError(f"{self.name}: strict=True needs vectorize=False")
        if strategy == "forward-mode" and not vectorize:
            raise NotImplementedError(f"{self.name}: forward-mode needs vectorize=True")
        with davy.enable_grad():
            given, result, outputs = self.evaluate(func, inputs)
            blocks = tuple(self.shaped(self.blocks(output, given), inputs) for output in outputs)
        return blocks if isinstance(result, tuple) else blocks[0]

    def blocks(self, output: Tensor, inputs: _Tensors) -> _Tensors:
        """The Jacobian of one output by each input, a row at a time."""
        flat, rows = output.reshape(-1), []
        for index in range(len(flat)):
            seed = davy.zeros_like(flat)
            seed[index] = 1
            rows.append(self.pull((flat,), inputs, (seed,), self.create_graph))
        return tuple(
            (davy.stack([row[at] for row in rows]) if rows else x.new_zeros(0)).view(output.shape + x.shape)
            for at, x in enumerate(inputs)
        )

    def gradient_of(self, func: _Function, inputs: Any, values: list[Tensor]) -> _Function:
        """The gradient of a function with one number as its result, which goes to `values`."""

        def gradient(*given: Tensor) -> Any:
            value = func(*given)
            self.tensors("the function's result", value)
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise RuntimeError(f"{self.name}: the function must return one tensor with one element")
            values.append(self.shaped((value,), value))
            grads = self.pull((value,), given, (davy.ones_like(value),), True)
            return grads if isinstance(inputs, tuple) else grads[0]

        return gradient


def vjp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The result of `func` at `inputs`, and `v` times its Jacobian there."""
    return _Call("vjp", create_graph, strict).vjp(func, inputs, v)


def jvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The result of `func` at `inputs`, and its Jacobian there times `v`. It takes second derivatives."""
    return _Call("jvp", create_graph, strict).jvp(func, inputs, v)


def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output by each input, of shape `[*output.shape, *input.shape]`.

    It takes one backward pass for each element of the outputs, whatever `vectorize` and `strategy` say.
    """
    return _Call("jacobian", create_graph, strict).jacobian(func, inputs, vectorize, strategy)


def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivative of a function with one number as its result, by each pair of inputs."""
    call = _Call("hessian", create_graph, strict)
    return call.jacobian(call.gradient_of(func, inputs, []), inputs, vectorize, outer_jacobian_strategy)


def vhp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The one number that `func` gives at `inputs`, and `v` times its Hessian there."""
    call, values = _Call("vhp", create_graph, strict), list[Tensor]()
    product = call.vjp(call.gradient_of(func, inputs, values), inputs, v)[1]
    return values[0], product


def hvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The one number that `func` gives at `inputs`, and its Hessian there times `v`."""
    call, values = _Call("hvp", create_graph, strict), list[Tensor]()
    product = call.jvp(call.gradient_of(func, inputs, values), inputs, v)[1]
    return values[0], product
