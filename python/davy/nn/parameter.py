"""Tensors that a module registers when they are assigned to it."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import davy
from davy import Tensor
from davy._utils import _reduce_parameter

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


def _tensor_or_empty(kind: str, data: Tensor | None) -> Tensor:
    if data is None:
        return davy.empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{kind}: data must be a tensor, but got {type(data).__name__}")
    return data


class _MarkedAsParameter(type):
    def __instancecheck__(cls, value: object) -> bool:
        if super().__instancecheck__(value):
            return True
        return cls is Parameter and isinstance(value, Tensor) and getattr(value, "_is_param", False)


class Parameter(Tensor, metaclass=_MarkedAsParameter):
    """A leaf that shares `data`'s memory and appears in its module's `parameters()`."""

    __torch_function__ = davy._C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = _tensor_or_empty("Parameter", data)
        if cls is not Parameter or type(data) is Tensor or issubclass(type(data), Parameter):
            return Tensor._make_subclass(cls, data, requires_grad)
        # An instance of another subclass keeps its class, and is marked.
        marked: Any = Tensor._make_subclass(type(data), data, requires_grad)
        vars(marked).update(vars(data), _is_param=True)
        return marked

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _reduce_parameter(self)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class _MarkedAsBuffer(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and getattr(value, "_is_buffer", False)


class Buffer(Tensor, metaclass=_MarkedAsBuffer):
    """A plain tensor, marked so that a module keeps it as state which is not trained."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _tensor_or_empty("Buffer", data)
        marked = data.detach().requires_grad_(data.requires_grad)
        vars(marked).update(persistent=persistent, _is_buffer=True)
        return marked


_CONVERSIONS = {"to", "cpu", "cuda", "type"}
# What can be asked of a tensor that has no shape yet. The first two are the reads and writes of properties.
_WITHOUT_VALUES = {
    "__get__",
    "__set__",
    "size",
    "is_complex",
    "is_floating_point",
    "requires_grad_",
} | _CONVERSIONS


class UninitializedTensorMixin:
    """What tensors that have no shape yet share."""

    cls_to_become: type[Tensor]

    def materialize(
        self: Any, shape: Sequence[int], device: Any = None, dtype: davy.dtype | None = None
    ) -> None:
        """Turns this very object into an ordinary one of `shape`, whose values are still to be set."""
        self.data = davy.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @classmethod
    def __torch_function__(
        cls: Any, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (name := getattr(func, "__name__", func)) not in _WITHOUT_VALUES:
            raise ValueError(
                f"{name}: an {cls.__name__} has no values until its module has been called or loaded"
            )
        result = davy._C._call_past_subclasses(func, tuple(args), kwargs)
        if name in _CONVERSIONS and issubclass(cls, UninitializedBuffer) and type(result) is Tensor:
            return cls(result.requires_grad, result.device, result.dtype)
        return result

    @property
    def shape(self) -> davy.Size:
        raise RuntimeError(f"{self!r} has no shape until its module has been called or loaded")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return type(self), (self.requires_grad, str(self.device), self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = type(self)(self.requires_grad, self.device, self.dtype)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[override]
    """A parameter that gets its shape later, from `materialize`."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: davy.dtype | None = None) -> Self:
        return Tensor._make_subclass(cls, davy.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):  # type: ignore[override]
    """A buffer that gets its shape later, from `materialize`."""

    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: davy.dtype | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer = Tensor._make_subclass(cls, davy.empty(0, device=device, dtype=dtype), requires_grad)
        vars(buffer).update(persistent=persistent, _is_buffer=True)
        return buffer


def is_lazy(param: object) -> bool:
    """Whether `param` is a parameter or buffer that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
