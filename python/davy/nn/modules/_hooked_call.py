"""The slow way to call a module: with its forward and backward hooks."""

import functools
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import davy
from davy import Tensor
from davy.autograd import Function

if TYPE_CHECKING:
    from davy.nn.modules.module import Module

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Hook]
_Gradients = tuple[Tensor | None, ...]
_Callback = Callable[[_Gradients], _Gradients]

# Hooks for every module, which run before its own.
global_pre_hooks: Hooks = OrderedDict()
global_hooks: Hooks = OrderedDict()
global_with_kwargs: OrderedDict[int, bool] = OrderedDict()
global_always_called: OrderedDict[int, bool] = OrderedDict()
global_backward_pre_hooks: Hooks = OrderedDict()
global_backward_hooks: Hooks = OrderedDict()
# The keys of those global backward hooks that are of the old kind, which watches only a module's last op.
global_partial: OrderedDict[int, bool] = OrderedDict()


def call_with_hooks(module: "Module", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    waiting = [*global_hooks.items(), *module._forward_hooks.items()]
    output = None

    def after_forward(key: int, hook: Hook) -> Any:
        wants_kwargs = key in module._forward_hooks_with_kwargs or key in global_with_kwargs
        replacement = hook(module, args, kwargs, output) if wants_kwargs else hook(module, args, output)
        return output if replacement is None else replacement

    try:
        for key, hook in [*global_pre_hooks.items(), *module._forward_pre_hooks.items()]:
            args, kwargs = _before_forward(module, key, hook, args, kwargs)
        backward = None
        watched = (
            module._backward_hooks
            or module._backward_pre_hooks
            or global_backward_hooks
            or global_backward_pre_hooks
        )
        if watched and davy.is_grad_enabled():
            backward = _BackwardHooks(module)
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        # The pre-hooks and `forward` may have added or removed hooks.
        waiting = [*global_hooks.items(), *module._forward_hooks.items()]
        while waiting:
            output = after_forward(*waiting.pop(0))
    except Exception as error:
        for key, hook in waiting:
            if key in module._forward_hooks_always_called or key in global_always_called:
                try:
                    output = after_forward(key, hook)
                except Exception as later:
                    error.add_note(f"An always_call hook then failed too: {later!r}")
        raise
    return output if backward is None else backward.watch_output(output)


def _before_forward(
    module: "Module", key: int, hook: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if key not in module._forward_pre_hooks_with_kwargs:
        new = hook(module, args)
        return args if new is None else new if isinstance(new, tuple) else (new,), kwargs
    match hook(module, args, kwargs):
        case None:
            return args, kwargs
        case tuple((new_args, new_kwargs)):
            return new_args, new_kwargs
        case other:
            raise RuntimeError(f"a pre-hook with_kwargs must return None or (args, kwargs), not {other!r}")


class _Tap(Function):
    """The identity, whose gradients pass through a callback."""

    @staticmethod
    def forward(ctx: Any, callback: _Callback, zeros_for_none: bool, *tensors: Tensor) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(zeros_for_none)
        ctx.mark_non_differentiable(*(tensor for tensor in tensors if not tensor.requires_grad))
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, None, *ctx.callback(gradients)


def _tapped(values: tuple[Any, ...], callback: _Callback, zeros_for_none: bool) -> tuple[Any, ...] | None:
    """`values` again, with `callback` set to see their gradients; None if none can have one."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor)]
    if not any(values[place].requires_grad for place in places):
        return None
    count = len(values)

    def on_backward(gradients: _Gradients) -> _Gradients:
        by_place = dict(zip(places, gradients, strict=True))
        replaced = callback(tuple(by_place.get(place) for place in range(count)))
        return tuple(replaced[place] for place in places)

    tensors = _Tap.apply(on_backward, zeros_for_none, *(values[place] for place in places))
    taps = dict(zip(places, tensors, strict=True))
    return tuple(taps.get(place, value) for place, value in enumerate(values))


def _replaced(gradients: _Gradients, returned: _Gradients | None) -> _Gradients:
    if returned is None:
        return gradients
    if len(returned) != len(gradients):
        raise RuntimeError(
            f"a backward hook was given {len(gradients)} gradients but returned {len(returned)}"
        )
    return tuple(returned)


def _first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Tensor):
        return output
    items = (
        output.values() if isinstance(output, dict) else output if isinstance(output, list | tuple) else ()
    )
    return next((found for item in items if (found := _first_tensor(item)) is not None), None)


class _BackwardHooks:
    """Runs the backward hooks of one call, from a tap on its outputs and one on its inputs."""

    def __init__(self, module: "Module") -> None:
        self.module = module
        self.pre_hooks = [*global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        self.hooks: list[Hook] = []
        self.partial_hooks: list[Hook] = []
        for key, hook in global_backward_hooks.items():
            (self.partial_hooks if key in global_partial else self.hooks).append(hook)
        (self.hooks if module._is_full_backward_hook else self.partial_hooks).extend(
            module._backward_hooks.values()
        )
        self.output_gradients: _Gradients | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self.hooks and not self.pre_hooks:
            return args
        tapped = _tapped(args, self.at_inputs, zeros_for_none=True)
        self.input_count, self.inputs_have_gradients = len(args), tapped is not None
        return tapped or args

    def watch_output(self, output: Any) -> Any:
        if self.partial_hooks and (first := _first_tensor(output)) is not None and first.grad_fn is not None:
            for hook in self.partial_hooks:
                first.grad_fn.register_hook(functools.partial(hook, self.module))
        return self.tap_output(output) if self.hooks or self.pre_hooks else output

    def tap_output(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return self.tap_output((output,))[0]
        if not isinstance(output, tuple):
            kind = type(output).__name__
            warnings.warn(f"backward hooks need a tensor or a tuple as output, not {kind}", stacklevel=5)
            return output
        tapped = _tapped(output, self.at_outputs, zeros_for_none=False)
        return getattr(output, "_make", type(output))(tapped) if tapped else output

    def at_outputs(self, gradients: _Gradients) -> _Gradients:
        for hook in self.pre_hooks:
            gradients = _replaced(gradients, hook(self.module, gradients))
        self.output_gradients = gradients
        if not self.inputs_have_gradients:
            unused = self.at_inputs((None,) * self.input_count)
            if any(gradient is not None for gradient in unused):
                raise RuntimeError("a backward hook returned a gradient, but no input requires one")
        return gradients

    def at_inputs(self, gradients: _Gradients) -> _Gradients:
        # A second derivative can reach the inputs without passing the outputs.
        if self.output_gradients is not None:
            from_outputs, self.output_gradients = self.output_gradients, None
            for hook in self.hooks:
                gradients = _replaced(gradients, hook(self.module, gradients, from_outputs))
        return gradients
