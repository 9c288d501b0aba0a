"""An exported program, and the module that runs it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from typing import Any, NoReturn

from davy import _C
from davy._C import Tensor
from davy.autograd import Function
from davy.export._nesting import match, rebuild
from davy.nn import Module, Parameter


class _Graph:
    """A program's ops. It prints as text."""

    def __init__(self, program: _C._Program) -> None:
        self._program = program

    def to_dot(self) -> str:
        """A drawing, for Graphviz."""
        return self._program.to_dot()

    def __str__(self) -> str:
        return str(self._program)


class ExportedProgram:
    """What `export` returns. `module()` runs it, and `str()` shows it."""

    __module__ = "davy.export"

    def __init__(self, program: _C._Program) -> None:
        self._program, self._signature = program, json.loads(program.signature)
        self._call = inspect.Signature(
            [
                inspect.Parameter(name, getattr(inspect.Parameter, kind))
                for name, kind, _ in self._signature["arguments"]
            ]
        )
        by_position = all(kind.startswith("POSITIONAL") for _, kind, _ in self._signature["arguments"])
        self._positions = len(self._call.parameters) if by_position else None
        self._state: dict[str, tuple[Tensor, str]] = {}
        tied: dict[Any, Tensor] = {}
        for name, tensor, role in program.state():
            if role.endswith("parameter"):
                place = (tensor._storage_id(), tensor.storage_offset(), tensor.shape, tensor.stride())
                tensor = tied.setdefault(place, Parameter(tensor, requires_grad=role == "parameter"))
            self._state[name] = tensor, role

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and the persistent buffers. A write to one changes the program."""
        return {name: tensor for name, (tensor, role) in self._state.items() if role != "other"}

    @property
    def range_constraints(self) -> dict[str, tuple[int, int | None]]:
        """The least and the greatest value of each named size."""
        return {name: (low, high) for name, low, high in self._program.ranges()}

    @property
    def graph(self) -> _Graph:
        """The recorded ops. It prints as text, and its `to_dot()` gives a Graphviz drawing."""
        return _Graph(self._program)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, tensor) for name, (tensor, role) in self._state.items() if role.endswith("parameter"))

    def parameters(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, tensor) for name, (tensor, role) in self._state.items() if role == "buffer")

    def buffers(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers())

    def module(self) -> Module:
        """A module that is called as the exported one was, and shares the program's state."""
        return _ProgramModule(self)

    def to_stablehlo(self, *, embed_weights: bool = True) -> str:
        """The text of a StableHLO module, whose symbolic sizes are dynamic dimensions."""
        return self._program.to_stablehlo(embed_weights)

    def stablehlo_state(self, *, embed_weights: bool = True) -> dict[str, Tensor]:
        """The state that the StableHLO module takes as arguments, after the inputs."""
        state = self._program.state()
        return dict(state[index][:2] for index in self._program.stablehlo_state(embed_weights))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (_C._program_to_bytes(self._program, {}),)

    def __str__(self) -> str:
        return str(self._program)

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        """The tensors of a call, in the program's order."""
        # Binding takes as long as a small layer does.
        if kwargs or len(args) != self._positions:
            given = self._call.bind(*args, **kwargs)
            given.apply_defaults()
            args = tuple(given.arguments.values())
        inputs: list[Tensor] = []
        for index, (name, _, layout) in enumerate(self._signature["arguments"]):
            match(layout, args[index], name, inputs.append)
        return inputs


def _from_bytes(contents: bytes) -> ExportedProgram:
    return ExportedProgram(_C._program_from_bytes(contents)[0])


class _NoDerivative(Function):
    """Ties a result to what it came from, so that a backward pass fails instead of leaving it out."""

    @staticmethod
    def forward(ctx: Any, result: list[Tensor], *_sources: Tensor) -> Tensor:
        return result[0]

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> NoReturn:
        raise NotImplementedError(
            "gradients cannot flow back through an exported program\n"
            "hint: compute them inside the exported forward(), or train the original module"
        )


class _Holder(Module):
    """Holds state under its path. The program reads these very tensors, so none can be replaced."""

    def _hold(self, path: str, tensor: Tensor) -> None:
        *owners, name = path.split(".")
        holder: Any = self
        for owner in owners:
            if owner not in holder._modules:
                holder._modules[owner] = _Holder()
            holder = holder._modules[owner]
        (holder._parameters if isinstance(tensor, Parameter) else holder._buffers)[name] = tensor

    def __setattr__(self, name: str, value: Any) -> None:
        if any(name in vars(self).get(table, ()) for table in ("_parameters", "_buffers", "_modules")):
            if value is not getattr(self, name):
                raise NotImplementedError(f"'{name}' of an exported program cannot be replaced; use copy_()")
            return
        super().__setattr__(name, value)


class _ProgramModule(_Holder):
    def __init__(self, exported: ExportedProgram) -> None:
        super().__init__()
        self._exported = exported
        for name, tensor in exported.state_dict.items():
            self._hold(name, tensor)
        self._held = list(exported.state_dict.values())
        self._storages = [tensor._storage_id() for tensor in self._held]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        exported, signature = self._exported, self._exported._signature
        moved, learns = exported._program.survey(self._held, self._storages)
        if moved is not None:
            name = list(exported.state_dict)[moved]
            raise RuntimeError(f"'{name}' was converted or given other memory; export the module again")
        inputs = exported._inputs(args, kwargs)
        outputs = exported._program.run(inputs)
        candidates = inputs + self._held if learns else inputs
        if _C.is_grad_enabled() and (sources := [x for x in candidates if x.requires_grad]):
            # The recording knows which results depend on what required gradients then, but no more.
            unforeseen = any(
                x.requires_grad > was for x, was in zip(inputs, signature["tracked_inputs"], strict=True)
            )
            for index, (output, tracked) in enumerate(
                zip(outputs, signature["tracked_outputs"], strict=True)
            ):
                if tracked or (unforeseen and (output.is_floating_point() or output.is_complex())):
                    outputs[index] = _NoDerivative.apply([output], *sources)
        return rebuild(signature["result"], iter(outputs))

    def __reduce__(self) -> tuple[Any, ...]:
        return _ProgramModule, (self._exported,)

    def train(self, mode: bool = True) -> NoReturn:
        raise NotImplementedError("an exported program keeps its mode; call train() or eval() before export")
