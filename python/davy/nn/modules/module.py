"""The base class of layers and models."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

import davy
from davy import Tensor
from davy.nn.modules import _hooked_call
from davy.nn.modules._hooked_call import (
    Hook,
    Hooks,
    call_with_hooks,
    global_backward_hooks,
    global_backward_pre_hooks,
    global_hooks,
    global_pre_hooks,
)
from davy.nn.modules._members import registration_hooks
from davy.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX as _EXTRA_STATE_KEY_SUFFIX
from davy.nn.modules._state import Stateful
from davy.nn.modules._state import _IncompatibleKeys as _IncompatibleKeys
from davy.nn.modules._state import _WrappedHook as _WrappedHook
from davy.nn.parameter import Parameter
from davy.utils.hooks import RemovableHandle, _add_hook

__all__ = [
    "Module",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _missing_forward(self: "Module", *args: Any, **kwargs: Any) -> Any:
    """What calling the module computes. Every subclass defines it."""
    raise NotImplementedError(f"{type(self).__name__} cannot be called: it defines no forward()")


def _block(name: str, lines: list[str]) -> str:
    return f"{name}(" + "".join(f"\n{line}" for line in lines).replace("\n", "\n  ") + "\n)"


def _clear_gradient(tensor: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        tensor.grad = None
    elif (gradient := tensor.grad) is not None:
        if gradient.requires_grad:
            tensor.grad = gradient = gradient.detach()
        gradient.zero_()


def _converted(parameter: Parameter, convert: Callable[[Tensor], Tensor]) -> Parameter:
    """`parameter` itself with new data, so that optimisers still hold it, unless meta is left or reached."""
    with davy.no_grad():
        data = convert(parameter)
        held = parameter.grad
        gradient = None if held is None else convert(held)
    if data.is_meta != parameter.is_meta:
        parameter = Parameter(data, parameter.requires_grad)
    elif data is not parameter:
        parameter.grad = None
        parameter.data = data
        if held is not None and gradient is not None:
            held.data, gradient = gradient, held
    parameter.grad = gradient
    return parameter


class Module(Stateful):
    """Subclass it, assign layers and parameters in `__init__`, and compute in `forward`."""

    training: bool
    call_super_init = False
    forward: Callable[..., Any] = _missing_forward
    _forward_pre_hooks: Hooks
    _forward_hooks: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _is_full_backward_hook: bool | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}() takes no arguments, but got {[*args, *kwargs]}")
        self.__dict__.update(
            {table: OrderedDict() for table in _HOOK_TABLES},
            training=True,
            _parameters={},
            _buffers={},
            _modules={},
            _non_persistent_buffers_set=set(),
            _is_full_backward_hook=None,
        )
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__
        try:
            hooked = (
                own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
            )
        except KeyError:
            raise AttributeError(f"{self._get_name()}.__init__ must call super().__init__()") from None
        if hooked or global_hooks or global_pre_hooks or global_backward_hooks or global_backward_pre_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        # A copy must not call the original, so it is not compiled.
        if isinstance(state.get("forward"), davy.compiler._CompiledForward) and (
            own := state.pop("forward").own
        ):
            state["forward"] = own
        return state

    def compile(self, **settings: Any) -> None:
        """From now on, runs this module's `forward` as `davy.compile` with these settings would."""
        if not isinstance(self.forward, davy.compiler._CompiledForward):
            self.__dict__["forward"] = davy.compiler._CompiledForward(self, settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({table: OrderedDict() for table in _HOOK_TABLES} | state)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs])` runs before `forward`, and may return other arguments."""
        marks = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return _add_hook(self._forward_pre_hooks, hook, prepend, *marks)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """`hook(module, args[, kwargs], output)` runs after `forward`, and may return another output."""
        marks = [self._forward_hooks_with_kwargs] * with_kwargs
        marks += [self._forward_hooks_always_called] * always_call
        return _add_hook(self._forward_hooks, hook, prepend, *marks)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` sees the outputs' gradients, and may return others."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` sees the inputs' gradients, and may return others."""
        return self._add_backward_hook(hook, prepend, full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The outdated backward hook, whose `grad_input` is that of the module's last op."""
        return self._add_backward_hook(hook, prepend=False, full=False)

    def _add_backward_hook(self, hook: Hook, prepend: bool, full: bool) -> RemovableHandle:
        if self._backward_hooks and self._is_full_backward_hook is not full:
            raise RuntimeError(f"{self._get_name()} cannot have both full and outdated backward hooks")
        self._is_full_backward_hook = full
        return _add_hook(self._backward_hooks, hook, prepend)

    def train(self, mode: bool = True) -> Self:
        """Puts this module and all below it in training mode, or out of it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, but got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Puts this module and all below it in evaluation mode."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets whether the parameters get gradients."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the parameters' gradients, or fills them with zeros."""
        for parameter in self.parameters():
            _clear_gradient(parameter, set_to_none)

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Calls `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            self._parameters[name] = None if parameter is None else _converted(parameter, fn)
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of `Tensor.to`. A dtype applies to floating and complex members only."""
        memory_format = kwargs.pop("memory_format", None)
        given = [*args, *kwargs.values()]
        dtype: Any = next((getattr(x, "dtype", x) for x in given if isinstance(x, davy.dtype | Tensor)), None)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to: the dtype must be floating or complex, but got {dtype}")
        # `Tensor.to` reads the arguments, and so refuses bad ones before any member changes.
        reached = davy.empty(0, device="cpu").to(*args, **kwargs).device
        names_device = reached.type != "cpu" or any(isinstance(x, str | davy.device | Tensor) for x in given)

        def convert(tensor: Tensor) -> Tensor:
            casts = dtype is not None and (tensor.is_floating_point() or tensor.is_complex())
            moved = tensor.to(reached if names_device else tensor.device, dtype if casts else tensor.dtype)
            if memory_format is not None and tensor.dim() in (4, 5):
                return moved.to(memory_format=memory_format)
            return moved

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Moves to `device` without copying values: the way off the meta device."""
        return self._apply(lambda tensor: davy.empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """Moves the parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Moves the parameters and buffers to the GPU."""
        return self.to("cuda" if device is None else device)

    def xpu(self, device: Any = None) -> Self:
        """Moves to an Intel accelerator; an error, since there is none."""
        return self.to("xpu")

    def _cast_floats(self, dtype: davy.dtype) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def half(self) -> Self:
        """Casts the floating members to float16."""
        return self._cast_floats(davy.float16)

    def bfloat16(self) -> Self:
        """Casts the floating members to bfloat16."""
        return self._cast_floats(davy.bfloat16)

    def float(self) -> Self:
        """Casts the floating members to float32."""
        return self._cast_floats(davy.float32)

    def double(self) -> Self:
        """Casts the floating members to float64."""
        return self._cast_floats(davy.float64)

    def type(self, dst_type: Any) -> Self:
        """Casts every parameter and buffer, integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def share_memory(self) -> Self:
        """Moves every parameter and buffer to memory that other processes can share."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """The settings to show in `repr`, before the children."""
        return ""

    def __repr__(self) -> str:
        settings = self.extra_repr()
        if not self._modules and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        children = [f"({name}): {child!r}" for name, child in self._modules.items()]
        return _block(self._get_name(), [settings, *children] if settings else children)


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_forward_pre_hook`, for every module."""
    return _add_hook(global_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """As `Module.register_forward_hook`, for every module."""
    marks = [_hooked_call.global_with_kwargs] * with_kwargs + [
        _hooked_call.global_always_called
    ] * always_call
    return _add_hook(global_hooks, hook, False, *marks)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_pre_hook`, for every module."""
    return _add_hook(global_backward_pre_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_full_backward_hook`, for every module."""
    return _add_hook(global_backward_hooks, hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """As `Module.register_backward_hook`, for every module."""
    return _add_hook(global_backward_hooks, hook, False, _hooked_call.global_partial)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, parameter)` sees each parameter that any module gets, and may return another."""
    return _add_hook(registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, buffer)` sees each buffer that any module gets, and may return another."""
    return _add_hook(registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """`hook(module, name, child)` sees each child that any module gets, and may return another."""
    return _add_hook(registration_hooks["_modules"], hook)


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)
