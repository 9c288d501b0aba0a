"""`__torch_function__`: lets subclasses of `Tensor`, other objects and modes take over calls."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar, cast

from davy import _C
from davy._C import Tensor

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "get_default_nowrap_functions",
    "get_overridable_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "resolve_name",
    "wrap_torch_function",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NAMESPACES = ("", ".nn.functional", ".linalg", ".fft", ".special")

has_torch_function = _C._has_torch_function
has_torch_function_unary = _C._has_torch_function_unary


def has_torch_function_variadic(*relevant_args: object) -> bool:
    """Whether a call with these arguments must go to `handle_torch_function`."""
    return has_torch_function(relevant_args)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Hands the call `public_api(*args, **kwargs)` to the current mode, or to those of `relevant_args`."""
    return _C._handle_torch_function(public_api, relevant_args, args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[_Function], _Function]:
    """Makes a function overridable by the arguments that `dispatcher` picks from those of a call."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return _C._handle_torch_function(overridable, relevant, args, kwargs)
            return function(*args, **kwargs)

        return cast(_Function, overridable)

    return decorate


def _overridable_method(method: _Function) -> _Function:
    @functools.wraps(method)
    def overridable(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function_unary(self):
            return _C._handle_torch_function(overridable, (self,), (self, *args), kwargs)
        return method(self, *args, **kwargs)

    return cast(_Function, overridable)


@functools.cache
def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The functions whose results keep their own class when they are called on a subclass."""
    return {vars(Tensor)[name].__get__ for name in ("grad", "_base")}


def _as_instances(cls: type[Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(value, cls) else Tensor.as_subclass(value, cls)
    if isinstance(value, tuple | list):
        items = [_as_instances(cls, item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(value, "_make", type(value))(items)
    return value


def _keep_subclass(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Iterable[type],
    args: Iterable[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """Calls `func` as on plain tensors, and makes the tensors in its result instances of this class."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    result = _C._call_past_subclasses(func, tuple(args), kwargs)
    return result if func in get_default_nowrap_functions() else _as_instances(cls, result)


class TorchFunctionMode:
    """Subclass it and define `__torch_function__`. Inside `with`, that gets every call on this thread."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _C._push_on_torch_function_stack(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._pop_torch_function_stack()


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes every call on."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **kwargs or {})


def _get_current_function_mode_stack() -> list[TorchFunctionMode]:
    return _C._torch_function_modes()


def is_tensor_like(inp: object) -> bool:
    """Whether `inp` is a tensor, or has a `__torch_function__` with which it can stand for one."""
    return hasattr(inp, "__torch_function__")


def _public_functions() -> Iterator[tuple[object, str, Callable[..., Any]]]:
    """Each with its namespace and its full name."""
    for suffix in _NAMESPACES:
        module = sys.modules.get(f"davy{suffix}")
        for name, function in vars(module).items() if module else ():
            if callable(function) and not isinstance(function, type) and not name.startswith("_"):
                yield module, f"torch{suffix}.{name}", function
    for name, member in vars(Tensor).items():
        if callable(member):
            yield Tensor, f"torch.Tensor.{name}", member
        elif hasattr(member, "__set__"):
            for access in ("__get__", "__set__"):
                yield Tensor, f"torch.Tensor.{name}.{access}", getattr(member, access)


@functools.cache
def _names() -> dict[Callable[..., Any], str]:
    return {function: name for _, name, function in reversed(list(_public_functions()))}


def resolve_name(f: Callable[..., Any]) -> str | None:
    """The full name of a function that `__torch_function__` was given, such as `torch.Tensor.add`."""
    return _names().get(f)


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Whether a function that `__torch_function__` was given belongs to `Tensor`."""
    return (resolve_name(func) or "").startswith("torch.Tensor.")


def get_overridable_functions() -> dict[object, list[Callable[..., Any]]]:
    """For each namespace, its ops."""
    ops = {schema["name"] for schema in _C._schemas()}
    found = collections.defaultdict(list)
    for namespace, name, function in _public_functions():
        if namespace is Tensor or name.rpartition(".")[2] in ops:
            found[namespace].append(function)
    return dict(found)
