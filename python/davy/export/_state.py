"""Declares what lasts between runs of a program, and undoes what recording does to the model."""

from __future__ import annotations

import contextlib
import functools
import itertools
import warnings
from collections.abc import Iterator, Mapping
from threading import get_ident as _thread
from typing import Any

from davy import _C
from davy._C import Tensor
from davy.autograd import no_grad
from davy.export._nesting import items_of
from davy.export._ragged import named_parts
from davy.nn import Module
from davy.nn.modules._members import dotted
from davy.optim import optimizer as optimizers
from davy.ragged import Ragged

_MODULES_OWN = frozenset(vars(Module()))


class Model:
    """The modules, optimisers and other tensors that one recording uses."""

    def __init__(self, recording: _C._Recording, undo: contextlib.ExitStack) -> None:
        self._recording, self._undo = recording, undo
        self._state: dict[int, tuple[str, Tensor]] = {}
        # Dicts that hold state, each with its path and its earlier contents.
        self._tables: list[tuple[str, dict[str, Any], dict[str, Any]]] = []
        # The elements that each tensor of the state had at first, since `.data` can be assigned.
        self._elements: dict[int, Tensor] = {}
        self._attributes: set[int] = set()
        self._registries: set[int] = set()
        self._optimizers: list[tuple[optimizers.Optimizer, dict[Any, dict[str, Any]]]] = []
        optimizers._step_watchers.append(watcher := functools.partial(self._before_step, _thread()))
        undo.callback(optimizers._step_watchers.remove, watcher)

    def _add_state(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in state.items():
            if id(tensor) not in self._state:
                self._declare(name, tensor, "other")

    def add_module(self, root: Module) -> None:
        for path, module in root.named_modules(remove_duplicate=False):
            for name, tensor in module._parameters.items():
                if tensor is not None:
                    role = "parameter" if tensor.requires_grad else "frozen parameter"
                    self._declare(dotted(path, name), tensor, role)
            for name, buffer in module._buffers.items():
                if buffer is not None:
                    role = "other" if name in module._non_persistent_buffers_set else "buffer"
                    self._declare(dotted(path, name), buffer, role)
        for path, module in root.named_modules():
            for name, value in vars(module).items():
                if isinstance(value, Tensor) and value.is_cpu and id(value) not in self._state:
                    self._attributes.add(id(value))
                    self._declare(dotted(path, name), value, "other")
                elif type(value) in (dict, list) and name not in _MODULES_OWN:
                    # A cache that the call fills would be left with tensors that have no values.
                    self._undo.callback(_restore, value, value.copy())
            for table in (vars(module), module._parameters, module._buffers):
                self._watch(path, table)
            self._registries |= {id(module._parameters), id(module._buffers)}
            if path:
                hook = functools.partial(self._after_forward, _thread(), _call_names(path))
                self._undo.enter_context(module.register_forward_hook(hook))

    def finish(self, outputs: list[Tensor]) -> list[Tensor]:
        """Records, as writes, what the function did to the state by assignment. Returns the outputs,
        with copies of those that such a write would change."""
        assigned, unchanged = [], {}
        for path, table, before in self._tables:
            for name, old in before.items():
                new = table.get(name)
                if isinstance(old, Tensor) and new is not old:
                    assigned += self._assignment(dotted(path, name), old, new)
                elif isinstance(old, Tensor):
                    unchanged[_start(old)] = dotted(path, name)
                elif isinstance(new, Tensor) and id(table) in self._registries:
                    raise RuntimeError(
                        f"export: '{dotted(path, name)}' is None, and so cannot last from run to run"
                    )
        for old, _ in assigned:
            if twin := unchanged.get(_start(old)):
                raise RuntimeError(f"export: a tensor that is assigned is also '{twin}'; give that a clone()")
        for name, tensor in self._state.values():
            if _place(tensor) != _place(old := self._elements.get(id(tensor), tensor)):
                assigned.append(_checked(name, old, tensor))
        overwritten = {old._storage_id() for old, _ in assigned}
        outputs = [output.clone() if output._storage_id() in overwritten else output for output in outputs]
        with no_grad():
            # One new value may be the old value of another.
            for old, new in [(old, new.clone()) for old, new in assigned]:
                old.copy_(new)
        for optimizer, before in self._optimizers:
            _check_only_tensors_changed(optimizer, before)
        for name, tensor in self._state.values():
            if tensor.is_leaf and tensor.grad is not None:
                self._recording.name(f"{name}.grad", tensor.grad)
        return outputs

    def _declare(self, name: str, tensor: Tensor, role: str) -> None:
        self._recording.state(name, tensor, role)
        if id(tensor) not in self._state:
            self._state[id(tensor)] = name, tensor
            if tensor.is_leaf:
                self._undo.callback(setattr, tensor, "grad", tensor.grad)
                tensor.grad = None
            self._elements[id(tensor)] = tensor.data
            self._undo.callback(_reset, tensor, self._elements[id(tensor)], tensor.requires_grad)

    def _watch(self, path: str, table: dict[str, Any]) -> None:
        self._tables.append((path, table, dict(table)))
        self._undo.callback(_restore, table, dict(table))

    def _assignment(self, name: str, old: Tensor, new: object) -> list[tuple[Tensor, Tensor]]:
        if id(old) not in self._state or id(old) in self._attributes:
            warnings.warn(
                f"export: the attribute '{name}' was assigned, which the program will not repeat; "
                "register it as a buffer if it should last from run to run",
                stacklevel=5,
            )
            return []
        return [_checked(name, old, new)]

    def _after_forward(
        self, thread: int, names: Iterator[str], _module: Module, _args: Any, result: Any
    ) -> None:
        if thread == _thread():
            self._name(next(names), result)

    def _name(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._recording.name(name, value)
        elif isinstance(value, Ragged):
            for part in named_parts(name, value):
                self._recording.name(*part)
        for key, item in items_of(value) or ():
            self._name(f"{name}[{key}]", item)

    def _before_step(self, thread: int, optimizer: optimizers.Optimizer) -> None:
        if thread != _thread() or any(optimizer is known for known, _ in self._optimizers):
            return
        # A wrapper may have neither of its own; the optimiser that it wraps is seen too.
        groups, state = vars(optimizer).get("param_groups", ()), vars(optimizer).get("state", {})
        prefix = f"optimizer{len(self._optimizers) or ''}"
        self._optimizers.append((optimizer, {key: dict(kept) for key, kept in state.items()}))
        self._undo.callback(_restore, state, dict(state))
        for index, parameter in enumerate(parameter for group in groups for parameter in group["params"]):
            if id(parameter) not in self._state:
                self._recording.state(f"{prefix}.{index}", parameter, "other")
                self._state[id(parameter)] = f"{prefix}.{index}", parameter
                self._undo.callback(setattr, parameter, "grad", None)
            kept, path = state.get(parameter, {}), f"{prefix}.{index}"
            self._add_state(
                {f"{path}.{key}": value for key, value in kept.items() if isinstance(value, Tensor)}
            )
            self._watch(path, kept)


def _start(tensor: Any) -> tuple[int, int]:
    return tensor._storage_id(), tensor.storage_offset()


def _place(tensor: Tensor) -> tuple[object, ...]:
    return _start(tensor), tensor.dtype, tensor.shape, tensor.stride()


def _checked(name: str, old: Tensor, new: object) -> tuple[Tensor, Tensor]:
    if not isinstance(new, Tensor) or (new.dtype, new.shape) != (old.dtype, old.shape):
        raise RuntimeError(f"export: '{name}' may only be assigned a {old.dtype} tensor of {old.shape}")
    return old, new


def _reset(tensor: Tensor, elements: Tensor, required_grad: bool) -> None:
    """Takes back the elements and the history that the recorded call gave a tensor of the state."""
    if tensor.requires_grad and not required_grad:
        (tensor if tensor._base is None else tensor._base).detach_()
    if _place(tensor) != _place(elements):
        tensor.data = elements


def _call_names(path: str) -> Iterator[str]:
    yield path
    yield from (f"{path}@{count}" for count in itertools.count(1))


def _restore(table: Any, before: Any) -> None:
    if isinstance(table, list):
        table[:] = before
        return
    # Not by clearing it, since another thread may be using the module.
    table.update(before)
    for key in table.keys() - before.keys():
        del table[key]


def _check_only_tensors_changed(optimizer: optimizers.Optimizer, before: dict[Any, dict[str, Any]]) -> None:
    for parameter, kept in vars(optimizer).get("state", {}).items():
        for key, value in kept.items():
            if key not in before.get(parameter, {}):
                problem = (
                    f"makes its '{key}' in this step, so every run would start anew; take one step first"
                )
            elif not isinstance(value, Tensor) and value != before[parameter][key]:
                problem = f"keeps '{key}' outside a tensor, where a program cannot change it"
            else:
                continue
            raise RuntimeError(f"export: {type(optimizer).__name__} {problem}")
