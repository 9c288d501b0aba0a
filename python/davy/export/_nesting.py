"""How tensors are nested in arguments and results, as plain data that a file can hold.

A layout is a pair of a kind and its contents: `["tuple", [["tensor", null], ["constant", 3]]]`.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

from davy import _C, return_types
from davy._C import Tensor
from davy._symbolic import SymFloat, SymInt, _real
from davy._types import Size
from davy.export._ragged import named_parts
from davy.ragged import Ragged

Layout = list[Any]

_PLAIN = (type(None), bool, int, float, str)
_SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list, "size": Size}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered": collections.OrderedDict}
_KINDS = {cls: kind for kind, cls in (_SEQUENCES | _MAPPINGS).items()}
# The named tuples that this process has exported. A program from a file gets stand-ins.
_named_tuples: dict[tuple[str, ...], Any] = {}


def _fields_of(value: Any) -> Any:
    if isinstance(value, return_types._NamedResult):
        return value._names
    return getattr(value, "_fields", None) if isinstance(value, tuple) else None


def items_of(value: Any) -> list[tuple[Any, Any]] | None:
    """The keys or positions and the items, if `value` is a container."""
    if type(value) in _KINDS or _fields_of(value) is not None:
        return list(value.items() if isinstance(value, dict) else enumerate(value))
    return None


def flatten(value: Any, name: str, tensors: list[tuple[str, Tensor]]) -> Layout:
    """The layout of `value`. Its tensors are added to `tensors`, with their names."""
    if isinstance(value, Tensor):
        tensors.append((name, value))
        return ["tensor", None]
    if isinstance(value, Ragged):
        tensors += named_parts(name, value)
        return ["ragged", len(value.offsets)]
    if isinstance(value, SymInt | SymFloat):
        tensors.append((name, _C._size_as_tensor(value) if isinstance(value, SymInt) else _real(value)))
        return ["number", None]
    if type(value) in _PLAIN:
        return ["constant", value]
    if isinstance(value, _C.dtype):
        return ["dtype", str(value).removeprefix("torch.")]
    if isinstance(value, _C.device):
        return ["device", str(value)]
    items = items_of(value)
    if items is None or any(type(key) not in _PLAIN for key, _ in items):
        raise TypeError(
            f"export: '{name}' is a {type(value).__name__}, but arguments and results may hold only tensors, "
            "ragged tensors, numbers, strings, None, dtypes and devices, in tuples, lists and dicts with "
            "plain keys"
        )
    parts = [flatten(item, f"{name}.{key}", tensors) for key, item in items]
    if isinstance(value, dict):
        return [_KINDS[type(value)], [[key, part] for key, part in zip(value, parts, strict=True)]]
    if type(value) in _KINDS:
        return [_KINDS[type(value)], parts]
    _named_tuples[type(value).__name__, *_fields_of(value)] = type(value)
    return ["named", [type(value).__name__, list(_fields_of(value)), parts]]


@functools.cache
def _stand_in(name: str, *fields: str) -> Any:
    return collections.namedtuple(name, fields)


def rebuild(layout: Layout, tensors: Iterator[Tensor], check: bool = False) -> Any:
    """The value with this layout and these tensors. With `check`, an op checks ragged tensors' offsets."""
    kind, contents = layout
    if kind == "tensor":
        return next(tensors)
    if kind == "ragged" and contents > 0:
        values, *offsets = [next(tensors) for _ in range(contents + 1)]
        return Ragged(values, offsets) if check else Ragged._of(values, *offsets)
    if kind == "number":
        return next(tensors).item()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind]([rebuild(part, tensors, check) for part in contents])
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]([(key, rebuild(part, tensors, check)) for key, part in contents])
    if kind == "named":
        name, fields, parts = contents
        cls = _named_tuples.get((name, *fields)) or _stand_in(name, *fields)
        items = [rebuild(part, tensors, check) for part in parts]
        return cls(items) if issubclass(cls, return_types._NamedResult) else cls(*items)
    if kind == "device":
        return _C.device(contents)
    if kind == "dtype" and isinstance(dtype := getattr(_C, contents, None), _C.dtype):
        return dtype
    if kind != "constant":
        raise ValueError(f"the program's signature is damaged at {layout!r}")
    return contents


def match(layout: Layout, value: Any, name: str, take: Callable[[Tensor], None]) -> None:
    """Hands over the tensors of `value` in the layout's order, and checks all the rest."""
    kind, contents = layout
    if kind == "tensor":
        if not isinstance(value, Tensor):
            raise TypeError(f"argument '{name}' must be a tensor, not {type(value).__name__}")
        take(value)
    elif kind == "ragged":
        if not isinstance(value, Ragged) or len(value.offsets) != contents:
            found = f"one of {len(value.offsets)}" if isinstance(value, Ragged) else type(value).__name__
            raise TypeError(f"argument '{name}' must be a Ragged of {contents} levels, not {found}")
        for tensor in (value.values, *value.offsets):
            take(tensor)
    elif kind in _MAPPINGS:
        keys = [key for key, _ in contents]
        if not isinstance(value, dict) or value.keys() != set(keys):
            given = list(value) if isinstance(value, dict) else type(value).__name__
            raise TypeError(f"argument '{name}' must be a dict with the keys {keys}, not {given}")
        for key, part in contents:
            match(part, value[key], f"{name}.{key}", take)
    elif kind in _SEQUENCES or kind == "named":
        parts = contents[2] if kind == "named" else contents
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            got = len(value) if isinstance(value, tuple | list) else type(value).__name__
            raise TypeError(f"argument '{name}' must be a tuple or list of {len(parts)} items, not {got}")
        for index, part in enumerate(parts):
            match(part, value[index], f"{name}.{index}", take)
    else:
        wanted = rebuild(layout, iter(()))
        # 1, 1.0 and True are equal, but give results of different types.
        if repr(value) != repr(wanted):
            raise RuntimeError(f"argument '{name}' was exported as the constant {wanted!r}, but is {value!r}")
