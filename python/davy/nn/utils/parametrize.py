"""Parameters and buffers that are computed, whenever they are read, from others."""

import contextlib
import copy
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import davy
from davy import Tensor
from davy.nn.modules.container import ModuleDict, ModuleList
from davy.nn.modules.module import Module
from davy.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)


class _Cache(threading.local):
    values: "dict[ParametrizationList, Tensor] | None" = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within this block, each parametrised tensor is computed only once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _keep(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_alike(what: str, value: Any, model: Tensor, shape: bool = True) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{what} must give a tensor, not {type(value).__name__}")
    if value.dtype != model.dtype or (shape and value.shape != model.shape):
        raise ValueError(
            f"{what} must give {model.dtype} {list(model.shape)}, not {value.dtype} {list(value.shape)}"
        )


def _inverted(step: Module, value: Any) -> Any:
    """A step that cannot be inverted starts from the value itself."""
    with davy.no_grad(), contextlib.suppress(NotImplementedError):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


def _repoint(tensor: Tensor, value: Tensor) -> None:
    """Gives `tensor` new contents, so that an optimiser that holds it goes on working."""
    if tensor.shape != value.shape:
        tensor.grad = None
    tensor.data = value.detach()


class ParametrizationList(ModuleList):
    """The steps that compute one tensor, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList needs at least one module")
        super().__init__(modules)
        before, start = original.detach(), original
        for step in reversed(modules):
            start = _inverted(step, start)
        parts = start if isinstance(start, Sequence) else [start]
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError(f"right_inverse must give a tensor or a sequence of them, not {start!r}")
        self.unsafe, self.is_tensor, self.ntensors = unsafe, isinstance(start, Tensor), len(parts)
        if self.is_tensor:
            _require_alike("right_inverse", start, before, shape=False)
        kept = [
            Parameter(part, original.requires_grad) if isinstance(original, Parameter) else part
            for part in parts
        ]
        if not unsafe:
            _require_alike("a parametrization that is not marked unsafe", self._computed(kept), before)
        if self.is_tensor:
            _repoint(original, start)
        for name, tensor in zip(self._names(), [original] if self.is_tensor else kept, strict=True):
            _keep(self, name, tensor)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names()]

    def _computed(self, values: Sequence[Tensor]) -> Tensor:
        for step in self:
            values = [step(*values)]
        return values[0]

    def forward(self) -> Tensor:
        return self._computed(self._originals())

    def right_inverse(self, value: Tensor) -> None:
        """Sets the originals so that the result is `value`."""
        start: Any = value
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(
                    f"the tensor cannot be assigned: {type(step).__name__} has no right_inverse"
                )
            with davy.no_grad():
                start = step.right_inverse(start)
        parts = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"right_inverse must give a sequence of {self.ntensors} tensors, not {start!r}")
        for part, original in zip(parts, self._originals(), strict=True):
            _require_alike("right_inverse", part, original, shape=False)
        for part, original in zip(parts, self._originals(), strict=True):
            _repoint(original, part)


def _computed_attribute(name: str) -> property:
    def read(module: Module) -> Tensor:
        steps, values = module.parametrizations[name], _cache.values
        if values is None:
            return steps()
        if steps not in values:
            values[steps] = steps()
        return values[steps]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: Module) -> None:
    raise RuntimeError(f"a {type(module).__name__} cannot be pickled; save its state_dict()")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    twin = memo[id(module)] = object.__new__(type(module))
    vars(twin).update(copy.deepcopy(vars(module), memo))
    return twin


def _retype(module: Module, plain: type, names: Sequence[str]) -> None:
    """Gives `module` a subclass of `plain` that computes `names`. Always a new one: copies share theirs."""
    members: dict[str, Any] = {name: _computed_attribute(name) for name in names}
    members |= {"__getstate__": _refuse_pickling, "__deepcopy__": getattr(plain, "__deepcopy__", _deep_copy)}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the named tensor of `module`, or any, is computed."""
    steps = getattr(module, "parametrizations", None)
    return isinstance(steps, ModuleDict) and (len(steps) > 0 if tensor_name is None else tensor_name in steps)


def type_before_parametrizations(module: Module) -> type:
    """The class that `module` had before any of its tensors was computed."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _M:
    """Makes the tensor read as `parametrization` of it. Only if `unsafe` may its shape or type change."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        steps = module.parametrizations[tensor_name]
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_alike(
                "a parametrization that is not marked unsafe", after := parametrization(before), before
            )
            _require_alike("right_inverse", _inverted(parametrization, after), before)
        steps.append(parametrization)
        steps.unsafe |= unsafe
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r} to parametrise")
    steps, plain = (
        ParametrizationList([parametrization], original, unsafe),
        type_before_parametrizations(module),
    )
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    _retype(module, plain, list(module.parametrizations))
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Makes the tensor plain again: with its computed value, or else with its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    steps, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            _repoint(tensor, getattr(module, tensor_name))
    elif leave_parametrized:
        tensor, first = getattr(module, tensor_name).detach(), steps.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ValueError(f"{tensor_name!r} comes from several tensors, so there is no original to go back to")
    del module.parametrizations[tensor_name]
    _retype(module, plain, list(module.parametrizations))
    if not module.parametrizations:
        del module.parametrizations
    _keep(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: _M, tensor_name: str | None = None
) -> _M:
    """Makes `to_module` compute the named tensor, or all, with the steps and originals of `from_module`."""
    names = from_module.parametrizations if is_parametrized(from_module) else ()
    for name in [name for name in names if tensor_name in (None, name)]:
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        source = from_module.parametrizations[name]
        for step in source:
            register_parametrization(to_module, name, step, unsafe=source.unsafe)
        for key in source._names():
            setattr(to_module.parametrizations[name], key, getattr(source, key))
    return to_module
