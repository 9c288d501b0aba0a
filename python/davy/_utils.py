"""Takes tensors apart for `pickle`, and builds them again.

Checkpoints name the `_rebuild` functions, so their names and parameters are PyTorch's. They run on what an
untrusted file says, so they check every argument and allocate nothing that the file does not hold.
"""

from __future__ import annotations

import copyreg
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from davy import _C
from davy._C import Tensor
from davy._types import Size
from davy.storage import TypedStorage, UntypedStorage, _Storage, _typed

_Sizes = Sequence[int]


def _expect(value: Any, kind: Any, role: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"a pickled tensor's {role} cannot be a {type(value).__name__}")


def _place(storage: _Storage, dtype: _C.dtype, offset: int, size: _Sizes, stride: _Sizes) -> Tensor:
    _expect(storage, _Storage, "storage")
    _expect(size, tuple | list, "size")
    _expect(stride, tuple | list, "stride")
    return _C._over_storage(storage._owner, dtype, size, stride, offset, False)


def _resolved(storage: _Storage, dtype: _C.dtype, conjugate: bool, negate: bool) -> _Storage:
    """PyTorch may store a tensor with a note that its values are yet to be conjugated or negated."""
    made = vars(storage.untyped()).setdefault("_resolved", {})
    # Parts of a storage may overlap, so that their copies could take far more memory than the file has.
    if made is None:
        raise TypeError("a part of a pickled storage cannot be conjugated or negated")
    if (key := (dtype, conjugate, negate)) not in made:
        values = _typed(storage.untyped(), dtype)._elements()
        values = values.conj() if conjugate else values
        made[key] = UntypedStorage._of((values.neg() if negate else values).contiguous())
    resolved: _Storage = made[key]
    return resolved


def _rebuild_tensor(storage: TypedStorage, storage_offset: int, size: _Sizes, stride: _Sizes) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: _Sizes,
    stride: _Sizes,
    requires_grad: bool,
    backward_hooks: Any,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    _expect(storage, TypedStorage, "storage")
    place = (storage, storage_offset, size, stride)
    return _rebuild_tensor_v3(*place, requires_grad, backward_hooks, storage.dtype, metadata)


def _rebuild_tensor_v3(
    storage: _Storage,
    storage_offset: int,
    size: _Sizes,
    stride: _Sizes,
    requires_grad: bool,
    backward_hooks: Any,
    dtype: _C.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    tensor = _place(storage, dtype, storage_offset, size, stride)
    if metadata is not None:
        _expect(metadata, dict, "metadata")
        if any(notes := [dict.get(metadata, note) is True for note in ("conj", "neg")]):
            tensor = _place(_resolved(storage, dtype, *notes), dtype, storage_offset, size, stride)
    return tensor.requires_grad_(requires_grad)


def _rebuild_meta_tensor_no_storage(
    dtype: _C.dtype, size: _Sizes, stride: _Sizes, requires_grad: bool
) -> Tensor:
    _expect(size, tuple | list, "size")
    _expect(stride, tuple | list, "stride")
    owner = UntypedStorage(device="meta")._owner
    return _C._over_storage(owner, dtype, size, stride, 0, True).requires_grad_(requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    from davy.nn.parameter import Parameter

    return Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any
) -> Tensor:
    return _with_state(_rebuild_parameter(data, requires_grad, backward_hooks), state)


def _rebuild_from_type_v2(
    func: Callable[..., Tensor], new_type: type[Tensor], args: tuple[Any, ...], state: Any
) -> Tensor:
    if not (isinstance(new_type, type) and issubclass(new_type, Tensor)):
        raise TypeError("a pickled tensor's class must derive from Tensor")
    plain = func(*args)
    return _with_state(Tensor._make_subclass(new_type, plain, plain.requires_grad), state)


# Where PyTorch has it, and so where its pickles look for it.
_rebuild_from_type_v2.__module__ = "davy._tensor"


def _with_state(instance: Any, state: Any) -> Any:
    """Undoes `__getstate__`. Unless the class has its own way, this runs no code of the class."""
    cls = type(instance)
    if state is not None and hasattr(cls, "__setstate__"):
        cls.__setstate__(instance, state)
        return instance
    attributes, slots = state if isinstance(state, tuple) and len(state) == 2 else (state, None)
    for table in (attributes, slots):
        if not isinstance(table, dict | None):
            raise TypeError(f"the state of a {cls.__name__} cannot be a {type(table).__name__}")
    if attributes:
        vars(instance).update(dict.items(attributes))
    for name, value in dict.items(slots or {}):
        if not isinstance(slot := getattr(cls, name, None), types.MemberDescriptorType):
            raise TypeError(f"a {cls.__name__} has no slot {name!r}")
        slot.__set__(instance, value)
    return instance


def _reduce_values(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    size, stride = tuple(tensor.shape), tensor.stride()
    if tensor.is_meta:
        return _rebuild_meta_tensor_no_storage, (tensor.dtype, size, stride, tensor.requires_grad)
    storage = _typed(UntypedStorage._of(tensor), tensor.dtype)
    place = (storage, tensor.storage_offset(), size, stride)
    return _rebuild_tensor_v2, (*place, tensor.requires_grad, OrderedDict())


def _reduce_tensor(tensor: Tensor) -> Any:
    (rebuild, arguments), state = _reduce_values(tensor), tensor.__getstate__()
    if type(tensor) is Tensor and not state:
        return rebuild, arguments
    return _rebuild_from_type_v2, (rebuild, type(tensor), arguments, {} if state is None else state)


def _reduce_parameter(parameter: Tensor) -> Any:
    data = Tensor._make_subclass(Tensor, parameter)
    arguments: tuple[Any, ...] = (data, parameter.requires_grad, OrderedDict())
    state = parameter.__getstate__()
    return (_rebuild_parameter_with_state, (*arguments, state)) if state else (_rebuild_parameter, arguments)


def _get_layout(name: str) -> _C.layout:
    if name != "torch.strided":
        raise NotImplementedError("a pickled tensor is sparse, and davy has only strided ones")
    return _C.strided


_get_layout.__module__ = "davy.serialization"

# The forms that PyTorch accepts under `weights_only`.
copyreg.pickle(Size, lambda size: (Size, (tuple(size),)))
copyreg.pickle(_C.device, lambda device: (_C.device, (str(device),)))
copyreg.pickle(_C.layout, lambda layout: (_get_layout, (str(layout),)))
