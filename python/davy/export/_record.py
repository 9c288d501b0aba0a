"""Runs a function once on tensors that have no values, and keeps its ops."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from typing import Any

from davy import _C
from davy._C import Tensor
from davy.export._dims import Symbols
from davy.export._nesting import flatten, items_of, rebuild
from davy.export._program import ExportedProgram
from davy.export._ragged import specs_of_parts
from davy.export._state import Model
from davy.nn import Module
from davy.ragged import Ragged


def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Records `mod(*args, **kwargs)` as a program that shares the module's parameters and buffers.

    `dynamic_shapes` is nested as the arguments are, by name or by position, and gives each tensor's
    varying dimensions: `{"x": {0: Dim("batch")}}`. There is one recorder, whatever `strict` says.
    """
    if not isinstance(mod, Module):
        raise ValueError(f"export: expected an nn.Module, not {type(mod).__name__}")
    if not isinstance(args, tuple):
        raise TypeError(f"export: args must be a tuple of example arguments, not {type(args).__name__}")
    return record(mod, args, kwargs, dynamic_shapes, module=mod)


def record(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    module: Module | None = None,
) -> ExportedProgram:
    """As `export`, for any function. The program's state is that of `module`."""
    call = inspect.signature(function.forward if isinstance(function, Module) else function)
    bound = call.bind(*args, **kwargs or {})
    specs = _specs_by_name(bound.arguments, dynamic_shapes)
    with contextlib.ExitStack() as undo:
        recording = _C._Recording()
        undo.callback(recording.close)
        model, symbols = Model(recording, undo), Symbols(recording)
        if module is not None:
            model.add_module(module)

        arguments, tracked = [], []
        for name, kind in _kinds(bound):
            examples: list[tuple[str, Tensor]] = []
            layout = flatten(bound.arguments[name], name, examples)
            shapes = _specs_of_tensors(bound.arguments[name], specs.get(name), name)
            inputs = [
                _input(recording, path, example, symbols.shape(path, example, spec))
                for (path, example), spec in zip(examples, shapes, strict=True)
            ]
            arguments.append([name, kind, layout])
            tracked += [tensor.requires_grad for tensor in inputs]
            bound.arguments[name] = rebuild(layout, iter(inputs), check=True)

        outputs: list[tuple[str, Tensor]] = []
        try:
            result = flatten(function(*bound.args, **bound.kwargs), "output", outputs)
        except RuntimeError as error:
            if "<overflow>" in str(error) or "a size overflows" in str(error):
                error.add_note(
                    "A symbolic size also overflows when its formula grows too long; a range may help."
                )
            raise
        tensors = model.finish([tensor for _, tensor in outputs])
        for (name, _), tensor in zip(outputs, tensors, strict=True):
            recording.name(name, tensor)
        signature = {
            "arguments": arguments,
            "result": result,
            "tracked_inputs": tracked,
            "tracked_outputs": [tensor.requires_grad for _, tensor in outputs],
        }
        return ExportedProgram(recording.finish(tensors, json.dumps(signature)))


def _input(recording: _C._Recording, name: str, example: Tensor, shape: list[Any]) -> Tensor:
    if not example.is_cpu:
        raise RuntimeError(f"export: the example for '{name}' must be on cpu, not {example.device}")
    return recording.input(name, example.dtype, shape).requires_grad_(example.requires_grad)


def _kinds(bound: inspect.BoundArguments) -> Iterator[tuple[str, str]]:
    """How each argument that was given can be passed to the program."""
    skipped = False
    for name, parameter in bound.signature.parameters.items():
        if name not in bound.arguments:
            skipped = True
        elif skipped and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            yield name, Parameter.KEYWORD_ONLY.name
        else:
            yield name, parameter.kind.name


def _specs_by_name(arguments: Mapping[str, Any], dynamic_shapes: Any) -> Mapping[str, Any]:
    if dynamic_shapes is None:
        return {}
    if isinstance(dynamic_shapes, Mapping) and dynamic_shapes.keys() <= arguments.keys():
        return dynamic_shapes
    if isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(arguments):
        return dict(zip(arguments, dynamic_shapes, strict=True))
    raise ValueError(
        f"dynamic_shapes: expected entries for {list(arguments)}, by name or in order, not {dynamic_shapes!r}"
    )


def _specs_of_tensors(value: Any, spec: Any, name: str) -> Iterator[Any]:
    if isinstance(value, Tensor):
        yield spec
        return
    if isinstance(value, Ragged):
        yield from specs_of_parts(name, value, spec)
        return
    items = items_of(value)
    if spec is not None:
        specs = dict(items_of(spec) or ())
        if items is None or items_of(spec) is None or not specs.keys() <= dict(items).keys():
            raise ValueError(
                f"dynamic_shapes: {spec!r} is not nested as '{name}' is, with None for a constant"
            )
    for key, item in items or ():
        yield from _specs_of_tensors(item, None if spec is None else specs.get(key), f"{name}.{key}")
