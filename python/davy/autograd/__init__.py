"""Gradients by reverse-mode differentiation."""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from davy import _C, _ops
from davy._C import Tensor
from davy.autograd import function, functional, grad_mode, graph, profiler
from davy.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from davy.autograd.function import Function
from davy.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    no_grad,
    set_grad_enabled,
    set_multithreading_enabled,
)
from davy.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "profiler",
    "set_detect_anomaly",
    "set_grad_enabled",
    "set_multithreading_enabled",
]

_Tensors = Tensor | graph.GradientEdge | Iterable[Tensor | graph.GradientEdge] | Mapping[str, Tensor]
_Seeds = Tensor | Iterable[Tensor | None] | None


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, Tensor):
        return [tensors]
    tensors = tensors.values() if isinstance(tensors, Mapping) else tensors
    items = [tensors] if isinstance(tensors, graph.GradientEdge) else tensors
    return [_C._stand_in(x.node, x.output_nr) if isinstance(x, graph.GradientEdge) else x for x in items]


def backward(
    tensors: _Tensors,
    grad_tensors: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: _Seeds = None,
    inputs: _Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `grad` of each leaf that they depend on, or of `inputs`.

    `grad_variables` is the former name of `grad_tensors`.
    """
    if grad_variables is not None:
        if grad_tensors is not None:
            raise RuntimeError("backward: give grad_tensors or its former name, grad_variables, but not both")
        grad_tensors = grad_variables
    outputs = _listed(tensors)
    seeds = [None] * len(outputs) if grad_tensors is None else _listed(grad_tensors)
    create_graph = bool(create_graph)
    retain = create_graph if retain_graph is None else bool(retain_graph)
    _C._backward(outputs, seeds, None if inputs is None else _listed(inputs), retain, create_graph)


def _batched_grad(
    results: list[Any], seeds: list[Any], wanted: list[Any], retain: bool, create_graph: bool
) -> list[Any]:
    counts = {len(seed) if seed is not None and seed.dim() else 0 for seed in seeds}
    if len(counts) != 1 or 0 in counts:
        shapes = [None if seed is None else list(seed.shape) for seed in seeds]
        raise RuntimeError(
            f"grad: batched grad_outputs must all begin with one positive size, but have the shapes {shapes}"
        )
    last = counts.pop() - 1
    rows = [
        _C._grad(results, list(row), wanted, retain or at < last, create_graph)
        for at, row in enumerate(zip(*seeds, strict=True))
    ]
    return [None if column[0] is None else _ops.stack(column) for column in zip(*rows, strict=True)]


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """Returns the gradients of `outputs` by `inputs`, in a tuple or by their keys, and changes no `grad`.

    With `is_grads_batched`, each slice of `grad_outputs` along the first dimension gets a backward pass.
    """
    if not only_inputs:
        warnings.warn("grad: only_inputs is outdated, and has no effect", FutureWarning, stacklevel=2)
    if materialize_grads and allow_unused is False:
        raise ValueError(
            "grad: materialize_grads=True gives zeros for unused inputs, so allow_unused cannot be False"
        )
    results, wanted = _listed(outputs), _listed(inputs)
    seeds = [None] * len(results) if grad_outputs is None else _listed(grad_outputs)
    create_graph = bool(create_graph)
    retain = create_graph if retain_graph is None else bool(retain_graph)
    grads = (_batched_grad if is_grads_batched else _C._grad)(results, seeds, wanted, retain, create_graph)
    for index, gradient in enumerate(grads):
        if gradient is None and materialize_grads:
            grads[index] = _ops.zeros_like(wanted[index], requires_grad=create_graph)
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: no output depends on input {index}\nhint: allow_unused=True gives None for it"
            )
    return dict(zip(inputs, grads, strict=True)) if isinstance(inputs, Mapping) else tuple(grads)


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """An older way to write `data.detach().requires_grad_(requires_grad)`."""

    _execution_engine = types.SimpleNamespace(queue_callback=graph.queue_callback)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Variable: data must be a tensor, not {type(data).__name__}")
        if volatile:
            warnings.warn("Variable: volatile has no effect; use no_grad()", stacklevel=2)
        return Tensor._make_subclass(Tensor, _ops.empty(0) if data is None else data, requires_grad)
