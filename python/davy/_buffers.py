"""Tensors over memory that is already there: a buffer's, a storage's or a file's."""

from __future__ import annotations

import math
import operator
import os
from typing import Any

from davy import _C, _creation
from davy._C import Tensor
from davy.storage import TypedStorage, UntypedStorage, _Storage


def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A flat tensor over `count` elements of a buffer, from byte `offset`; over all the rest by default."""
    if not isinstance(dtype, _C.dtype):
        raise TypeError(f"frombuffer: dtype must be a dtype, not {type(dtype).__name__}")
    if (view := _view(buffer)) is None or not view.c_contiguous:
        raise ValueError(f"frombuffer: this {type(buffer).__name__} is no contiguous buffer")
    count, offset = operator.index(count), operator.index(offset)
    if count == 0 or not 0 <= offset < view.nbytes:
        raise ValueError(
            f"frombuffer: count {count} at offset {offset} selects nothing of a buffer of {view.nbytes} bytes"
        )
    rest = view.nbytes - offset
    wanted = rest if count < 0 else count * dtype.itemsize
    if wanted > rest or wanted % dtype.itemsize:
        amount = "a whole number of" if count < 0 else count
        raise ValueError(
            f"frombuffer: the {rest} bytes from offset {offset} are not {amount} {dtype} elements"
        )
    return _C._from_buffer(view.cast("B")[offset : offset + wanted], dtype).requires_grad_(requires_grad)


def _view(buffer: Any) -> memoryview | None:
    try:
        return memoryview(buffer)
    except TypeError:
        return None


def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: _C.dtype | None = None,
    layout: _C.layout | None = None,
    device: Any = None,
    pin_memory: bool | None = False,
    requires_grad: bool = False,
) -> Tensor:
    """A flat tensor over a file's first `size` elements. With `shared`, writes go to the file."""
    if pin_memory or _C.device(device or "cpu").type != "cpu":
        raise RuntimeError(f"from_file: a file maps to unpinned CPU memory, but got {device=}, {pin_memory=}")
    dtype = dtype or _C.get_default_dtype()
    storage = UntypedStorage.from_file(filename, bool(shared), (size or 0) * dtype.itemsize)
    return _C._over_storage(storage._owner, dtype, (size or 0,), None, 0, False).requires_grad_(requires_grad)


def _over(storage: _Storage, dtype: _C.dtype | None, may_copy: bool) -> Tensor:
    if isinstance(storage, TypedStorage) and dtype not in (None, storage.dtype):
        raise RuntimeError(f"asarray: a storage of {storage.dtype} cannot be read as {dtype}")
    dtype = dtype or storage._dtype
    # Older safetensors files put tensors at any offset, and their reader names the type only later.
    if may_copy and storage.untyped()._is_private_file and storage.data_ptr() % math.gcd(storage.nbytes(), 8):
        storage = storage.clone()
    return _C._over_storage(storage._owner, dtype, (storage.nbytes() // dtype.itemsize,), None, 0, False)


def _shared_with(obj: Any, dtype: _C.dtype | None, may_copy: bool) -> Tensor | None:
    """`obj` as a tensor over its own memory, if it has any."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, _Storage):
        return _over(obj, dtype, may_copy)
    if hasattr(obj, "__array_interface__"):
        is_scalar = not hasattr(obj, "__dlpack__")
        if may_copy:
            is_wide = obj.__array_interface__["typestr"][1:] in ("u2", "u4", "u8")
            return _creation.as_tensor(obj, dtype if is_wide else None, "cpu")
        if not is_scalar and not getattr(getattr(obj, "flags", None), "aligned", True):
            raise ValueError("asarray: copy=False, but the array is misaligned for its type")
        return None if is_scalar else _C.from_numpy(obj)
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return _creation.from_dlpack(obj)
    if (view := _view(obj)) is not None:
        return frombuffer(view, dtype=dtype or _format_type(view))
    return None


def _format_type(view: memoryview) -> _C.dtype:
    code, bits = view.format.lstrip("@=<"), 8 * view.itemsize
    kinds = {"?": "bool", "B": "uint8", "Zf": "complex64", "Zd": "complex128"}
    kinds |= dict.fromkeys("bhilqn", f"int{bits}") | dict.fromkeys("efd", f"float{bits}")
    if code not in kinds:
        raise ValueError(f"asarray: no dtype matches the buffer's format {view.format!r}; pass one")
    dtype: _C.dtype = getattr(_C, kinds[code])
    return dtype


def asarray(
    obj: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor that shares its memory if it can. `copy` demands a copy, or forbids one."""
    result = _shared_with(obj, dtype, copy is not False)
    if result is None:
        if copy is False:
            raise ValueError(f"asarray: copy=False, but a {type(obj).__name__} has no memory to share")
        result = _creation.tensor(obj, dtype=dtype, device=device)
    else:
        source, result = result, result.to(device, dtype, copy=bool(copy))
        if copy is False and result is not source:
            raise ValueError(
                f"asarray: copy=False, but {source.dtype} on {source.device} must be copied "
                f"to become {result.dtype} on {result.device}"
            )
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_(requires_grad) if result.is_leaf else result.detach()
