"""Tensors from Python data, NumPy arrays and DLPack producers, and the older typed constructors."""

from __future__ import annotations

from typing import Any, ClassVar, cast

from davy import _C, _ops
from davy._C import Tensor
from davy._types import Size
from davy.xla import _device

_Device = _C.device | str | None


def tensor(
    data: Any,
    *,
    dtype: _C.dtype | None = None,
    device: _Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, an array or a tensor."""
    if _C._is_torch_function_mode_enabled():
        named = {"dtype": dtype, "device": device, "requires_grad": requires_grad, "pin_memory": pin_memory}
        given = {name: value for name, value in named.items() if value}
        return cast(Tensor, _C._handle_torch_function(tensor, (), (data,), given))
    if pin_memory and not _device.has_accelerator():
        raise RuntimeError("tensor: pin_memory=True needs an accelerator, and there is none")
    if _C._is_tracing() and isinstance(data, list | tuple) and any(hasattr(x, "_as_operand") for x in data):
        return _ops.stack([tensor(x, dtype=dtype, device=device) for x in data]).requires_grad_(requires_grad)
    return _C._from_data(data, dtype, device, True).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: _C.dtype | None = None, device: _Device = None) -> Tensor:
    """`data` as a tensor, sharing its memory and its history where it can."""
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return _C._from_data(data, dtype, device, False)


def from_dlpack(ext_tensor: Any, *, device: _Device = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a DLPack capsule, or of an object that can make one; or a `copy`."""
    if device is not None and _C.device(device).type != "cpu":
        raise ValueError(f"from_dlpack: the device must be the CPU, not {device}")
    if copy:
        return from_dlpack(ext_tensor).clone()
    if not hasattr(ext_tensor, "__dlpack__"):
        return _C._from_dlpack(ext_tensor)
    try:
        capsule = ext_tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # the protocol's way to find a producer from before version 1.0
        capsule = ext_tensor.__dlpack__()
    return _C._from_dlpack(capsule)


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


def _legacy_tensor(
    *args: Any, device: _Device = None, _dtype: _C.dtype | None = None, **named: Any
) -> Tensor:
    """What `Tensor(...)` takes: sizes, or data, whose memory is shared if it has the right type."""
    if named and (args or list(named) not in (["data"], ["size"])):
        raise TypeError(
            f"Tensor: expected sizes or data, and perhaps a device, but got {list(named)}\n"
            "hint: tensor() takes more"
        )
    args = (Size(named["size"]),) if "size" in named else (*args, *named.values())
    dtype = _dtype or _C.get_default_dtype()
    if len(args) == 1 and isinstance(given := args[0], Tensor):
        if given.dtype is not dtype:
            raise TypeError(
                f"Tensor: expected a tensor of {dtype}, not of {given.dtype}\nhint: to() converts it"
            )
        return Tensor(given).to(device)
    if len(args) == 1 and not isinstance(args[0], Size) and hasattr(args[0], "__len__"):
        return as_tensor(args[0], dtype, device)
    return _ops.zeros(*args or (0,), dtype=dtype, device=device)


class _TypedTensor(type):
    """The class of `FloatTensor` and its kin, whose instances are all the tensors of one dtype."""

    by_dtype: ClassVar[dict[_C.dtype, _TypedTensor]] = {}
    dtype: _C.dtype
    is_cuda = False

    def __call__(cls, *args: Any, device: _Device = None, **named: Any) -> Tensor:
        return _legacy_tensor(
            *args, device=device or ("cuda" if cls.is_cuda else None), _dtype=cls.dtype, **named
        )

    def __instancecheck__(cls, instance: object) -> bool:
        if not isinstance(instance, Tensor) or instance.dtype is not cls.dtype:
            return False
        return instance.is_cuda if cls.is_cuda else instance.is_cpu

    def _on_cuda(cls) -> _TypedTensor:
        members = {"dtype": cls.dtype, "is_cuda": True, "__module__": "davy.cuda", "__doc__": cls.__doc__}
        return _TypedTensor(cls.__name__, (), members)


def _typed(name: str, dtype: _C.dtype) -> Any:
    members = {"dtype": dtype, "__module__": "davy", "__doc__": f"Makes and recognises tensors of {dtype}."}
    return _TypedTensor.by_dtype.setdefault(dtype, _TypedTensor(f"{name}Tensor", (), members))


BoolTensor, ByteTensor, CharTensor = (
    _typed("Bool", _C.bool),
    _typed("Byte", _C.uint8),
    _typed("Char", _C.int8),
)
ShortTensor, IntTensor, LongTensor = (
    _typed("Short", _C.int16),
    _typed("Int", _C.int32),
    _typed("Long", _C.int64),
)
HalfTensor, BFloat16Tensor = _typed("Half", _C.float16), _typed("BFloat16", _C.bfloat16)
FloatTensor, DoubleTensor = _typed("Float", _C.float32), _typed("Double", _C.float64)
_typed("ComplexFloat", _C.complex64)
_typed("ComplexDouble", _C.complex128)
