"""Trades time for memory: a part of the forward pass keeps only its inputs, and runs again for gradients."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import davy
from davy import _C, Tensor
from davy.amp.autocast_mode import _present_region
from davy.autograd import Function, graph
from davy.utils._pytree import tree_leaves
from davy.utils._selective import (
    CheckpointPolicy,
    SelectiveCheckpointContext,
    _FirstRun,
    create_selective_checkpoint_contexts,
)

__all__ = [
    "CheckpointError",
    "CheckpointFunction",
    "CheckpointPolicy",
    "SelectiveCheckpointContext",
    "check_backward_validity",
    "checkpoint",
    "checkpoint_sequential",
    "create_selective_checkpoint_contexts",
    "detach_variable",
    "get_device_states",
    "noop_context_fn",
    "set_checkpoint_debug_enabled",
    "set_checkpoint_early_stop",
    "set_device_states",
]

_Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else the second time."""


class _Settings(threading.local):
    early_stop: bool | None = None
    debug: bool | None = None


_settings = _Settings()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Overrides `early_stop` for the checkpoints that are made in this block."""
    before, _settings.early_stop = _settings.early_stop, enable
    try:
        yield
    finally:
        _settings.early_stop = before


@contextlib.contextmanager
def set_checkpoint_debug_enabled(enabled: bool | None) -> Iterator[None]:
    """Overrides `debug` for the checkpoints that are made in this block."""
    before, _settings.debug = _settings.debug, enabled
    try:
        yield
    finally:
        _settings.debug = before


def noop_context_fn() -> _Contexts:
    """Two contexts that do nothing: one for the first run, and one for the second."""
    return contextlib.nullcontext(), contextlib.nullcontext()


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """`inputs`, with each tensor as a new leaf that requires gradients if it did."""
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def check_backward_validity(inputs: Iterable[Any]) -> None:
    """Warns if no gradient would flow into a reentrant checkpoint with these inputs."""
    if not any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
        warnings.warn(
            "checkpoint: no input requires gradients, so with use_reentrant=True the weights inside get none",
            stacklevel=2,
        )


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The accelerators that the tensors among `args` are on, and their generators' states."""
    devices = [x.get_device() for x in tree_leaves(args) if isinstance(x, Tensor) and x.get_device() >= 0]
    return devices, [davy.xla.get_rng_state() for _ in devices]


def set_device_states(devices: list[int], states: list[Tensor], *, device_type: str | None = None) -> None:
    """Restores what `get_device_states` gave."""
    if devices and not _C._xla_is_running():
        raise RuntimeError(f"set_device_states: there is no accelerator, but got the devices {devices}")
    for _, state in zip(devices, states, strict=True):
        davy.xla.set_rng_state(state)


class _Surroundings:
    """What a second run needs, besides its arguments, to repeat the first."""

    def __init__(self, preserve_rng_state: bool) -> None:
        kinds, streams = ["cpu"], [davy.default_generator]
        if _C._xla_is_running():
            kinds, streams = [*kinds, "xla", "cuda"], [*streams, davy.xla.default_generator]
        self.settings: list[Any] = [*map(_present_region, kinds), davy.get_default_device()]
        self.rng_states = [(stream, stream.get_state()) for stream in streams if preserve_rng_state]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack, davy.enable_grad():
            for setting in self.settings:
                stack.enter_context(setting)
            for stream, state in self.rng_states:
                stack.callback(stream.set_state, stream.get_state())
                stream.set_state(state)
            yield


class CheckpointFunction(Function):
    """The reentrant form: its derivative runs the function again, and a backward pass of its own."""

    @staticmethod
    def forward(ctx: Any, run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        check_backward_validity(args)
        ctx.function, ctx.surroundings = run_function, _Surroundings(preserve_rng_state)
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*(arg if isinstance(arg, Tensor) else None for arg in args))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        if _C._is_backward_limited():
            raise RuntimeError(
                "checkpoint: with use_reentrant=True, gradients can only go to all leaves, so neither grad() "
                "nor backward(inputs=...) works\nhint: pass use_reentrant=False"
            )
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        inputs = detach_variable(tuple(other if tensor is None else tensor for tensor, other in pairs))
        with ctx.surroundings.restored():
            result = ctx.function(*inputs)
        pairs = zip(result if isinstance(result, tuple) else (result,), grad_outputs, strict=True)
        flowing = [
            (output, grad) for output, grad in pairs if isinstance(output, Tensor) and output.requires_grad
        ]
        if not flowing:
            raise RuntimeError("checkpoint: no output of the function requires gradients")
        davy.autograd.backward([output for output, _ in flowing], [grad for _, grad in flowing])
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in inputs)


def _keep(argument: Any) -> Callable[[], Any]:
    """Saves an argument as an op would, and gives the way to read it back."""
    if not isinstance(argument, Tensor):
        return lambda: argument
    if graph._hooks.installed:
        hooks, tracked = graph._hooks.installed[-1], argument.requires_grad
        packed = hooks.pack_hook(argument.detach())
        return lambda: hooks.unpack_hook(packed).detach().requires_grad_(tracked)
    version = argument._version

    def read() -> Tensor:
        if argument._version != version:
            raise RuntimeError(
                f"checkpoint: an input of shape {list(argument.shape)} was modified by an inplace operation, "
                "so the function cannot run again\nhint: clone() it first"
            )
        return argument

    return read


def _form(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"


class _Slot:
    """What a node keeps in place of a saved tensor. It is full only from the second run until it is read."""

    tensor: Tensor | None = None
    version = 0


class _AllRefilled(BaseException):
    """Ends the second run. It is no `Exception`, so that the function's own handlers let it pass."""


class _Region:
    """One call of a function in the form that is not reentrant."""

    def __init__(self, rerun: Callable[[], Any], early_stop: bool, compares: bool, debug: bool) -> None:
        self.rerun, self.early_stop, self.compares, self.debug = rerun, early_stop, compares, debug
        # Weak, so that a tensor is not made again for a node that is gone.
        self.slots: list[weakref.ref[_Slot]] = []
        self.forms: list[str] = []
        self.finished = False

    def pack(self, tensor: Tensor) -> _Slot:
        slot = _Slot()
        self.slots.append(weakref.ref(slot))
        self.forms.append(_form(tensor))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self.refill()
        tensor, slot.tensor = slot.tensor, None
        assert tensor is not None
        if tensor._version != slot.version:
            raise RuntimeError(
                f"checkpoint: a tensor of shape {list(tensor.shape)} that the gradient needs was modified by "
                "an inplace operation"
            )
        return tensor

    def refill(self) -> None:
        forms: list[str] = []

        def take(tensor: Tensor) -> Tensor:
            forms.append(_form(tensor))
            if len(forms) <= len(self.slots) and (slot := self.slots[len(forms) - 1]()):
                slot.tensor, slot.version = tensor, tensor._version
            # A backward pass within the function needs only what was saved before it.
            if len(forms) == len(self.slots) and (self.early_stop or not self.finished):
                raise _AllRefilled
            return tensor

        with contextlib.suppress(_AllRefilled), graph.saved_tensors_hooks(take, lambda tensor: tensor):
            self.rerun()
        self.compare(forms)

    def compare(self, forms: list[str]) -> None:
        changed = [
            (first, second) for first, second in zip(self.forms, forms, strict=False) if first != second
        ]
        if len(forms) != len(self.forms):
            fault = f"saved {len(self.forms)} tensors at first, but {len(forms)} when it ran again"
        elif changed and self.compares:
            fault = f"saved {changed[0][0]} at first, but {changed[0][1]} when it ran again"
        else:
            return
        for slot in filter(None, (reference() for reference in self.slots)):
            slot.tensor = None
        listing = f"\nfirst run: {self.forms}\nsecond run: {forms}" if self.debug else ""
        raise CheckpointError(f"checkpoint: the function {fault}{listing}")


def checkpoint(
    function: Callable[..., Any] | None = None,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], _Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    respect_saved_tensors_hooks: bool | None = None,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, which keeps no activations and runs again in the backward pass.

    The second run has the first one's random numbers and autocast settings. `use_reentrant=False` records
    the usual graph, so `grad`, keywords and higher derivatives work; its second run stops at the last
    tensor that is needed, if `early_stop`. Without a function, it gives a decorator.
    `context_fn` can make it selective; what is then kept does not pass through saved-tensor hooks.
    """
    if function is None:
        options = dict(context_fn=context_fn, determinism_check=determinism_check, debug=debug)
        options |= dict(respect_saved_tensors_hooks=respect_saved_tensors_hooks)
        options |= dict(
            use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state, early_stop=early_stop
        )
        return functools.partial(_decorated, options)
    if use_reentrant is None:
        warnings.warn(
            "checkpoint: pass use_reentrant; it defaults to True, but False is better", stacklevel=2
        )
    if use_reentrant is None or use_reentrant:
        refused = [*kwargs, *["context_fn"] * (context_fn is not noop_context_fn), *["debug"] * debug]
        if refused:
            raise ValueError(f"checkpoint: the keyword arguments {refused} need use_reentrant=False")
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: determinism_check must be 'default' or 'none', not {determinism_check!r}"
        )

    first_context, second_context = context_fn()
    if respect_saved_tensors_hooks and graph._hooks.installed and isinstance(first_context, _FirstRun):
        raise NotImplementedError("checkpoint: respect_saved_tensors_hooks=True is unsupported")
    if not davy.is_grad_enabled() or _C._is_tracing():
        with first_context:
            return function(*args, **kwargs)
    surroundings = _Surroundings(preserve_rng_state)
    positional, named = [*map(_keep, args)], {name: _keep(value) for name, value in kwargs.items()}

    def rerun() -> None:
        inputs, keywords = [read() for read in positional], {name: read() for name, read in named.items()}
        with surroundings.restored(), second_context:
            function(*inputs, **keywords)

    stops = early_stop if _settings.early_stop is None else _settings.early_stop
    debug = debug if _settings.debug is None else _settings.debug
    region = _Region(rerun, stops, determinism_check == "default", debug)
    with graph.saved_tensors_hooks(region.pack, region.unpack), first_context:
        result = function(*args, **kwargs)
    region.finished = True
    return result


def _decorated(options: dict[str, Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return checkpoint(function, *args, **options, **kwargs)

    return call


def _run_in_turn(functions: list[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs `functions` in turn, cut into `segments` parts, of which all but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot make {segments} segments")
    length = len(steps) // segments
    for start in range(0, length * (segments - 1), length):
        part = functools.partial(_run_in_turn, steps[start : start + length])
        input = checkpoint(part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return _run_in_turn(steps[length * (segments - 1) :], input)
