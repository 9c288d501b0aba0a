"""The bytes that tensors share, and the older view of them as elements of one type."""

from __future__ import annotations

import builtins
import copy
import io
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, SupportsIndex

from davy import _C, _creation, _ops
from davy._C import Tensor
from davy.xla._device import as_own

__all__ = ["TypedStorage", "UntypedStorage"]

_Path = str | os.PathLike[str]

# Each storage has one object at a time. That keeps it alive, so its id cannot be reused.
_OBJECTS: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def _swapped(raw: Tensor, dtype: _C.dtype) -> Tensor:
    """The bytes `raw` of elements of `dtype`, in the other byte order."""
    if not isinstance(dtype, _C.dtype):
        raise TypeError(f"byteswap: expected a dtype, not {type(dtype).__name__}")
    width = dtype.itemsize // (2 if dtype.is_complex else 1)
    if len(raw) % dtype.itemsize:
        raise RuntimeError(f"byteswap: {len(raw)} bytes are no whole number of {dtype}")
    return raw.view(len(raw) // width, width).flip(1).view(len(raw))


class _Storage:
    """What both kinds do alike, on elements of `_dtype`."""

    is_hpu = is_sparse = False
    _dtype: _C.dtype
    _owner: Tensor

    def untyped(self) -> UntypedStorage:
        """These bytes without a type."""
        return UntypedStorage._of(self._owner)

    def _like(self, owner: Tensor) -> Self:
        raise NotImplementedError

    def _elements(self) -> Tensor:
        # Through `data`, since autograd does not see writes to a storage.
        return _C._over_storage(self._owner, self._dtype, (self.size(),), None, 0, False).data

    @property
    def device(self) -> _C.device:
        """Where the bytes live."""
        return self._owner.device

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the bytes are on the GPU."""
        return self.device.type == "cuda"

    @property
    def filename(self) -> str | None:
        """The name of the file that writes go to, if `from_file` shared one."""
        return _C._storage_sharing(self._owner)[0]

    def data_ptr(self) -> builtins.int:
        """The address of the first byte. From now on the storage cannot be resized."""
        return self._owner._storage_bytes().data_ptr()

    def nbytes(self) -> builtins.int:
        """The length in bytes."""
        return self._owner._storage_bytes().numel()

    def element_size(self) -> builtins.int:
        """Bytes per element."""
        return self._dtype.itemsize

    def size(self) -> builtins.int:
        """The number of elements."""
        return self.nbytes() // self._dtype.itemsize

    __len__ = size

    def get_device(self) -> builtins.int | None:
        """The number of the storage's accelerator, or None."""
        return self.device.index

    def is_pinned(self, device: Any = None) -> builtins.bool:
        """Whether the memory is set aside for an accelerator, which it never is."""
        return False

    def is_shared(self) -> builtins.bool:
        """Whether other processes can see writes to these bytes."""
        return _C._storage_sharing(self._owner) != (None, None)

    def resizable(self) -> builtins.bool:
        """Whether `resize_` is allowed: it is not once the address is known outside davy."""
        return not _C._storage_is_exposed(self._owner)

    def share_memory_(self) -> Self:
        """Moves the bytes to memory that child processes and `multiprocessing` share instead of copying."""
        from davy import _sharing

        if not self.is_shared():
            _sharing.share(self.untyped())
        return self

    def resize_(self, size: builtins.int) -> Self:
        """Changes the number of elements, and keeps those that fit."""
        if not 0 <= operator.index(size) * self._dtype.itemsize < 2**63:
            raise RuntimeError(f"resize_: a storage cannot have {size} elements")
        _C._storage_resize(self._owner, size * self._dtype.itemsize)
        return self

    def copy_(self, source: _Storage, non_blocking: builtins.bool | None = None) -> Self:
        """Takes the bytes of a storage of the same length."""
        if not isinstance(source, _Storage):
            raise TypeError(f"copy_: the source must be a storage, not {type(source).__name__}")
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: {source.nbytes()} bytes do not fit a storage of {self.nbytes()}")
        self.untyped()._elements().copy_(source.untyped()._elements())
        return self

    def fill_(self, value: Any) -> Self:
        """Gives every element one value."""
        self._elements().fill_(value)
        return self

    def clone(self) -> Self:
        """The same bytes in new memory."""
        return self._like(self._owner._storage_bytes().clone())

    def to(self, *, device: Any, non_blocking: builtins.bool = False) -> Self:
        """This storage on `device`."""
        moved = self._owner._storage_bytes().to(device)
        return self if moved.device == self.device else self._like(moved)

    def cpu(self) -> Self:
        """This storage on the CPU."""
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: builtins.bool = False) -> Self:
        """This storage on the GPU."""
        return self.to(device="cuda" if device is None else device)

    def tolist(self) -> list[Any]:
        """The elements as Python numbers."""
        return list(self._elements().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def _span(self, index: slice) -> tuple[builtins.int, builtins.int]:
        start, stop, step = index.indices(self.size())
        if step != 1:
            raise RuntimeError(f"a slice of a storage must have step 1, not {step}")
        return start, max(start, stop)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._elements()[operator.index(index)].item()
        start, stop = (place * self._dtype.itemsize for place in self._span(index))
        part = self._like(_C._storage_part(self._owner, start, stop))
        part.untyped()._is_private_file = self.untyped()._is_private_file
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        where = slice(*self._span(index)) if isinstance(index, slice) else operator.index(index)
        self._elements()[where] = value

    def __copy__(self) -> Self:
        return self.clone()

    def __repr__(self) -> str:
        typed = f"dtype={self._dtype}, " if isinstance(self, TypedStorage) else ""
        return f"[torch.storage.{type(self).__name__}({typed}device={self.device}) of size {self.size()}]"


def _filled(args: tuple[Any, ...], dtype: _C.dtype, device: Any) -> Tensor:
    """What the constructors take: nothing, a length, or a sequence of values."""
    if len(args) > 1:
        raise TypeError(f"a storage is made from a length or a sequence, not from {len(args)} arguments")
    (content,), device = args or (0,), "cpu" if device is None else device
    if isinstance(content, SupportsIndex) and getattr(content, "ndim", 0) == 0:
        return _ops.zeros(operator.index(content), dtype=dtype, device=device)
    if isinstance(content, Tensor):
        raise RuntimeError("a storage is made from a length or a sequence, not a tensor; use its tolist()")
    values = _creation.tensor(
        list(content), dtype=dtype if dtype is not _C.uint8 else _C.int64, device=device
    )
    if values.ndim != 1:
        raise RuntimeError(f"a storage is made from a flat sequence, not one of shape {list(values.shape)}")
    return values.to(dtype)


class UntypedStorage(_Storage):
    """The memory behind a tensor and all its views. Make one from a number of bytes or from their values."""

    _dtype = _C.uint8
    _is_private_file = False

    def __init__(self, *args: Any, device: Any = None) -> None:
        self._owner = _filled(args, _C.uint8, device)
        _OBJECTS[self._owner._storage_id()] = self

    @staticmethod
    def _of(tensor: Tensor) -> UntypedStorage:
        if (storage := _OBJECTS.get(tensor._storage_id())) is None:
            storage = object.__new__(UntypedStorage)
            storage._owner = tensor._storage_bytes()
            _OBJECTS[tensor._storage_id()] = storage
        return storage

    def _like(self, owner: Tensor) -> Any:
        return UntypedStorage._of(owner)

    @staticmethod
    def from_file(filename: _Path, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Maps a file's first `nbytes`. With `shared`, writes go to the file, which is made long enough."""
        from davy import _sharing

        storage = _sharing.map_file(os.fspath(filename), bool(shared), operator.index(nbytes))
        storage._is_private_file = not shared
        return storage

    @staticmethod
    def from_buffer(
        buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0, *, dtype: _C.dtype
    ) -> UntypedStorage:
        """A copy of `count` elements of a buffer whose `byte_order` is "native", "little" or "big"."""
        from davy._buffers import frombuffer

        if byte_order not in ("native", "little", "big") and (byte_order is not None or dtype.itemsize > 1):
            raise ValueError(
                f"from_buffer: byte_order must be 'native', 'little' or 'big', not {byte_order!r}"
            )
        if count == 0 or memoryview(buffer).nbytes == offset:
            return UntypedStorage()
        storage = UntypedStorage._of(frombuffer(buffer, dtype=dtype, count=count, offset=offset).clone())
        if byte_order not in (None, "native", sys.byteorder):
            storage.byteswap(dtype)
        return storage

    def byteswap(self, dtype: _C.dtype) -> None:
        """Reverses the bytes of each number, taking the elements to be of `dtype`."""
        self._elements().copy_(_swapped(self._elements(), dtype))

    def new(self) -> UntypedStorage:
        """An empty storage on the same device."""
        return UntypedStorage(device=self.device)

    def type(self) -> str:
        """The name of this storage's class."""
        return "torch.storage.UntypedStorage"

    def __deepcopy__(self, memo: dict[Any, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce__(self) -> Any:
        return self._reduced(None)

    def _reduced(self, dtype: _C.dtype | None) -> Any:
        contents = self.nbytes() if self._owner.is_meta else _C._storage_contents(self._owner)
        if self.device.index is not None:
            return _restore, (contents, dtype, str(self.device))
        return _restore, (contents,) if dtype is None else (contents, dtype)


class TypedStorage(_Storage):
    """A storage seen as elements of one type. Make one from a length, from values, or with `wrap_storage`."""

    def __init__(
        self,
        *args: Any,
        device: Any = None,
        dtype: _C.dtype | None = None,
        wrap_storage: UntypedStorage | None = None,
        _internal: bool = False,
    ) -> None:
        if wrap_storage is None:
            dtype = dtype or _C.get_default_dtype()
            wrap_storage = UntypedStorage._of(_filled(args, dtype, device))
        elif not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"TypedStorage: wrap_storage must be untyped, not {type(wrap_storage).__name__}")
        elif args or device is not None or dtype is None:
            raise RuntimeError("TypedStorage: wrap_storage goes with a dtype and with no other argument")
        self._untyped_storage, self._owner, self._dtype = wrap_storage, wrap_storage._owner, dtype

    @property
    def dtype(self) -> _C.dtype:
        """The type of the elements."""
        return self._dtype

    def _like(self, owner: Tensor) -> Any:
        return _typed(UntypedStorage._of(owner), self._dtype)

    def pickle_storage_type(self) -> str:
        """The name of the older class for this type, such as "FloatStorage"."""
        return self._legacy_class().__name__

    def _legacy_class(self) -> _LegacyStorage:
        return _LegacyStorage.by_dtype[self._dtype]

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of this type's older class or, given such a class or name, the elements converted."""
        if dtype is None:
            return f"torch.{self.pickle_storage_type()}"
        for own, cls in _LegacyStorage.by_dtype.items():
            if dtype in (cls, f"torch.{cls.__name__}"):
                return self if own is self._dtype else _cast_to(own)(self)
        raise ValueError(f"type: {dtype!r} names no type of storage")

    def __deepcopy__(self, memo: dict[Any, Any]) -> TypedStorage:
        return _typed(copy.deepcopy(self._untyped_storage, memo), self._dtype)

    def __reduce__(self) -> Any:
        # As in PyTorch, a plain pickle has a copy for each tensor, and so forgets what they shared.
        return self._untyped_storage._reduced(self._dtype)


def _typed(storage: UntypedStorage, dtype: _C.dtype) -> TypedStorage:
    return TypedStorage(wrap_storage=storage, dtype=dtype)


def _placed_in(tensor: Tensor, source: Any, offset: Any, size: Any, stride: Any) -> Tensor:
    """What `tensor.set_` should make of a storage, or of a part of another tensor."""
    if not isinstance(source, _Storage | Tensor):
        raise TypeError(f"set_: the source must be a storage or a tensor, not {type(source).__name__}")
    if (offset is None) != (size is None) or (size is None and stride is not None):
        raise TypeError("set_: storage_offset and size go together, and stride needs both")
    dtype = getattr(source, "dtype", tensor.dtype)
    if (dtype, source.device) != (tensor.dtype, tensor.device):
        raise RuntimeError(
            f"set_: the source must be {tensor.dtype} on {tensor.device}, not {dtype} on {source.device}"
        )
    if _C.is_grad_enabled() and (tensor.requires_grad or getattr(source, "requires_grad", False)):
        raise RuntimeError("set_: gradients cannot flow through this op, but an argument requires them")
    if isinstance(source, Tensor):
        if not source.is_contiguous():
            raise RuntimeError(
                f"set_: a source with an offset must be contiguous, but has strides {source.stride()}"
            )
        source, offset = UntypedStorage._of(source), offset + source.storage_offset()
    size = (source.nbytes() // dtype.itemsize,) if size is None else size
    try:
        return _C._over_storage(source._owner, dtype, size, stride or None, offset or 0, True)
    except RuntimeError as error:
        raise type(error)(f"set_: {error}") from None


def _restore(contents: bytes | int, dtype: _C.dtype | None = None, device: str = "cpu") -> _Storage:
    """Plain pickles name this function, so it must stay. A length stands for a meta storage."""
    if isinstance(contents, int):
        storage = UntypedStorage(contents, device="meta")
    else:
        storage = UntypedStorage.from_buffer(contents, dtype=_C.uint8).to(device=as_own(device))
    return storage if dtype is None else _typed(storage, dtype)


def _load_from_bytes(b: bytes) -> Any:
    """PyTorch's plain pickles name this function."""
    from davy.serialization import load

    return load(io.BytesIO(b), weights_only=True)


def _cast_to(dtype: _C.dtype) -> Callable[[_Storage], TypedStorage]:
    def convert(self: _Storage) -> TypedStorage:
        return _typed(UntypedStorage._of(self._elements().to(dtype, copy=True)), dtype)

    convert.__doc__ = f"A copy with the elements converted to {dtype}."
    return convert


class _LegacyStorage(type):
    """The class of `FloatStorage` and its kin, whose instances are all the typed storages of one dtype."""

    by_dtype: ClassVar[dict[_C.dtype, _LegacyStorage]] = {}
    dtype: _C.dtype

    def __call__(cls, *args: Any, wrap_storage: UntypedStorage | None = None) -> TypedStorage:
        return TypedStorage(*args, dtype=cls.dtype, wrap_storage=wrap_storage)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype and instance._owner.is_cpu

    def from_file(cls, filename: _Path, shared: bool = False, size: int = 0) -> TypedStorage:
        """Maps a file's first `size` elements, as `UntypedStorage.from_file` does."""
        return _typed(UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize), cls.dtype)

    def from_buffer(cls, *args: Any, **kwargs: Any) -> TypedStorage:
        """A copy of a buffer's elements, as `UntypedStorage.from_buffer` makes."""
        return _typed(UntypedStorage.from_buffer(*args, **kwargs, dtype=cls.dtype), cls.dtype)


def _legacy(name: str, dtype: _C.dtype) -> Any:
    setattr(_Storage, name.lower().replace("complex", "complex_"), _cast_to(dtype))
    members = {"dtype": dtype, "__module__": "davy", "__doc__": f"Makes and recognises storages of {dtype}."}
    return _LegacyStorage.by_dtype.setdefault(dtype, _LegacyStorage(f"{name}Storage", (), members))


BoolStorage = _legacy("Bool", _C.bool)
ByteStorage = _legacy("Byte", _C.uint8)
CharStorage = _legacy("Char", _C.int8)
ShortStorage = _legacy("Short", _C.int16)
IntStorage = _legacy("Int", _C.int32)
LongStorage = _legacy("Long", _C.int64)
HalfStorage = _legacy("Half", _C.float16)
BFloat16Storage = _legacy("BFloat16", _C.bfloat16)
FloatStorage = Storage = _legacy("Float", _C.float32)
DoubleStorage = _legacy("Double", _C.float64)
ComplexFloatStorage = _legacy("ComplexFloat", _C.complex64)
ComplexDoubleStorage = _legacy("ComplexDouble", _C.complex128)


def is_storage(obj: object) -> bool:
    """Whether `obj` is a storage, typed or not."""
    return isinstance(obj, _Storage)
