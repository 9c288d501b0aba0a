"""Joins samples into a batch of the same structure."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import davy
from davy import Tensor

_Rules = dict[Any, Callable[..., Any]]

# Collate functions that were written for PyTorch import these two.
np_str_obj_array_pattern = re.compile("[OSU]")
default_collate_err_msg_format = (
    "default_collate: samples must be made of tensors, arrays, numbers, strings, dicts and lists, not {}"
)


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)
        # A copy keeps what else the mapping holds, such as a default factory.
        result = copy.copy(model)
        result.update(items)
        return result
    except TypeError:
        return items


def _sequence_like(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)
        result = copy.copy(model)
        for place, item in enumerate(items):
            result[place] = item
        return result
    except TypeError:
        return items


def default_convert(data: Any) -> Any:
    """Makes tensors of the numeric arrays and NumPy numbers in one sample."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "OSU" else davy.as_tensor(data)
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data


def collate(batch: Any, *, collate_fn_map: _Rules | None = None) -> Any:
    """Walks the samples' containers together, and joins their leaves by the rule for the first one's type."""
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[kind] for kind in rules if isinstance(first, kind)), None)
    if rule is not None:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        joined = {key: collate([each[key] for each in batch], collate_fn_map=collate_fn_map) for key in first}
        return _mapping_like(first, joined)
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise TypeError(default_collate_err_msg_format.format(type(first)))
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"default_collate: the samples' lists must be of equal size, but have {sorted(lengths)} items; "
            "pad them, or pass a collate_fn"
        )
    columns = zip(*batch, strict=True)
    return _sequence_like(first, [collate(column, collate_fn_map=collate_fn_map) for column in columns])


def collate_tensor_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    """Stacks tensors."""
    return davy.stack(batch)


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Any:
    """Joins arrays as tensors."""
    if batch[0].dtype.kind in "OSU":
        raise TypeError(default_collate_err_msg_format.format(f"an array of {batch[0].dtype}"))
    return collate([davy.as_tensor(array) for array in batch], collate_fn_map=collate_fn_map)


def collate_numpy_scalar_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    """Keeps the type of NumPy's numbers."""
    return davy.as_tensor(batch)


def collate_float_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    """Keeps the precision of Python's floats."""
    return davy.tensor(batch, dtype=davy.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    """For integers and booleans."""
    return davy.tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Any:
    """Leaves strings as they are."""
    return batch


default_collate_fn_map: _Rules = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def default_collate(batch: Any) -> Any:
    """Joins samples along a new first dimension. Add to `default_collate_fn_map` for other types."""
    return collate(batch, collate_fn_map=default_collate_fn_map)
