"""Lists and dicts whose contents are registered with the module that holds them."""

import itertools
import operator
import warnings
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from davy import Tensor
from davy.nn.modules.module import Module, _block
from davy.nn.parameter import Parameter

__all__ = ["Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

_Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]


def _position(container: Any, index: int) -> int:
    index, length = operator.index(index), len(container)
    if not -length <= index < length:
        raise IndexError(f"a {type(container).__name__} of {length} has no index {index}")
    return index % length


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe(entries: Iterable[tuple[Any, Any]], kind: Callable[[Tensor], object]) -> str:
    def summary(value: Any) -> str:
        if not isinstance(value, Tensor):
            return f"Object of type: {type(value).__name__}"
        label = "Parameter" if isinstance(value, Parameter) else "Tensor"
        return f"{label} containing: [{kind(value)} of size {'x'.join(map(str, value.shape))}]"

    return "\n".join(f"  ({key}): {summary(value)}" for key, value in entries)


class _ModuleSequence(Module):
    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _name_at(self, index: int) -> str:
        position = _position(self, index)
        return next(itertools.islice(self._modules, position, None))

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def _renumber(self, modules: Iterable[Module]) -> None:
        numbered = {str(position): module for position, module in enumerate(modules)}
        for name, module in numbered.items():
            self._check_value("_modules", name, module)
        self._modules = numbered

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index if isinstance(index, slice) else _position(self, index)]
        self._renumber(modules)

    def insert(self, index: int, module: Module) -> Self:
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def append(self, module: Module) -> Self:
        # A slice of a Sequential keeps its names, so the next number may be taken.
        name = next(name for name in map(str, itertools.count(len(self))) if name not in self._modules)
        self.add_module(name, module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def pop(self, key: int | slice) -> Any:
        taken = self[key]  # type: ignore[index]
        del self[key]
        return taken


class Sequential(_ModuleSequence):
    """Feeds each module's output to the next. An `OrderedDict` gives the modules names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        return self._modules[self._name_at(index)]

    def __add__(self, other: "Sequential") -> "Sequential":
        if not isinstance(other, Sequential):
            raise ValueError(
                f"only a Sequential can be added to a Sequential, but got {type(other).__name__}"
            )
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> "Sequential":
        if operator.index(times) <= 0:
            raise ValueError(f"a Sequential must be repeated at least once, but got {times}")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        return self.extend(list(self * times)[len(self) :])

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleList(_ModuleSequence):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def _name_at(self, index: int) -> str:
        return str(_position(self, index))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._modules[self._name_at(index)]

    def __add__(self, other: Iterable[Module]) -> "ModuleList":
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(
                f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}"
            )
            start += count
        return _block(self._get_name(), lines) if lines else f"{self._get_name()}()"


class _Keyed(Module):
    """Dict methods over `_names()`. It is no `Mapping`, since a module is equal to itself alone."""

    def _names(self) -> dict[str, Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names())

    def __contains__(self, key: object) -> bool:
        return key in self._names()

    def keys(self) -> KeysView[str]:
        return self._names().keys()

    def values(self: Any) -> ValuesView[Any]:
        return ValuesView(self)

    def items(self: Any) -> ItemsView[str, Any]:
        return ItemsView(self)

    def pop(self: Any, key: str) -> Any:
        taken = self[key]
        del self[key]
        return taken

    def clear(self) -> None:
        for key in list(self):
            self.pop(key)


class ModuleDict(_Keyed):
    """A dict of modules, in the order of insertion."""

    def __init__(self, modules: _Pairs | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def _names(self) -> dict[str, Any]:
        return self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def update(self, modules: _Pairs) -> None:
        for key, module in dict(modules).items():
            self[key] = module


class ParameterList(Module):
    """A list in which tensors become parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, str(_position(self, index)))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(self, index)), _as_parameter(value))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._size))

    def append(self, value: Any) -> Self:
        setattr(self, str(self._size), _as_parameter(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        if isinstance(values, Tensor):
            raise TypeError("ParameterList takes an iterable of tensors, but got one tensor")
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return _describe(enumerate(self), lambda tensor: tensor.dtype)


class ParameterDict(_Keyed):
    """A dict in which tensors become parameters. A plain dict is taken in the order of its sorted keys."""

    def __init__(self, parameters: _Pairs | None = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def _names(self) -> dict[str, Any]:
        return self._keys

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        self[key] = self.get(key, default)
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        key, _ = self._keys.copy().popitem()
        return key, self.pop(key)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> "ParameterDict":
        """A new dict that holds `default` under each of `keys`."""
        return ParameterDict((key, default) for key in keys)

    def copy(self) -> "ParameterDict":
        return ParameterDict(self.items())

    def update(self, parameters: Any) -> None:
        entries = dict(parameters)
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key in sorted(entries) if unordered else entries:
            self[key] = entries[key]

    def __ior__(self, other: "ParameterDict") -> Self:
        self.update(other)
        return self

    def __or__(self, other: "ParameterDict") -> "ParameterDict":
        return self.copy().__ior__(other)

    def extra_repr(self) -> str:
        return _describe(self.items(), lambda tensor: tensor.type())


class Container(Module):
    """An outdated way to make a `Module` from named children."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warnings.warn("nn.Container is outdated; subclass nn.Module", FutureWarning, stacklevel=2)
        super().__init__(*args)
        for name, child in kwargs.items():
            self.add_module(name, child)
