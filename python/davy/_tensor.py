"""The methods of `Tensor` that are protocol or convenience and no op. Importing this attaches them."""

from __future__ import annotations

import builtins
import copy
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from davy import _C, _creation, _utils, autograd, overrides
from davy._C import Tensor
from davy._printing import format_tensor
from davy._utils import _rebuild_from_type_v2 as _rebuild_from_type_v2
from davy.storage import TypedStorage, UntypedStorage, _placed_in
from davy.xla import _device

_CASTS = {
    **{"bool": _C.bool, "byte": _C.uint8, "char": _C.int8, "short": _C.int16, "int": _C.int32},
    **{"long": _C.int64, "half": _C.float16, "bfloat16": _C.bfloat16, "float": _C.float32},
    **{"double": _C.float64, "cfloat": _C.complex64, "cdouble": _C.complex128},
}


def _cast_to(name: str, dtype: _C.dtype) -> Callable[..., Tensor]:
    def convert(self: Tensor, *, memory_format: _C.memory_format | None = None) -> Tensor:
        if _C._has_torch_function_unary(self):
            named = {"memory_format": memory_format} if memory_format else {}
            return cast(Tensor, overrides.handle_torch_function(convert, (self,), self, **named))
        return self.to(None, dtype, memory_format=memory_format)

    convert.__name__, convert.__doc__ = name, f"This tensor as {dtype}."
    convert.__module__, convert.__qualname__ = "davy", f"Tensor.{name}"
    return convert


def _assignable(part: Any) -> Any:
    """A property that gives a view, and now also writes to it."""
    return part.setter(lambda tensor, value: part.__get__(tensor).__setitem__(..., value))


def _one_number(tensor: Tensor) -> Any:
    if tensor.numel() != 1:
        raise ValueError(f"only a tensor with one element is a number, not one of shape {list(tensor.shape)}")
    return tensor.item()


_set_to_tensor: Any = Tensor.set_


def _replace_each(name: str, function: Callable[..., Any], target: Tensor, *others: Tensor) -> Tensor:
    if any(tensor.requires_grad for tensor in (target, *others)):
        raise RuntimeError(f"{name}: no gradient flows through a Python function; use detach()")
    columns = (tensor.expand(target.shape).reshape(-1).tolist() for tensor in (target, *others))
    return target.copy_(target.new_tensor(list(map(function, *columns))).view(target.shape))


class _Methods:
    __array_priority__ = 1000  # NumPy then leaves mixed arithmetic to the tensor
    is_mps = is_xpu = is_sparse = is_quantized = is_nested = False
    is_ipu = is_maia = is_mkldnn = is_mtia = is_sparse_csr = is_vulkan = False
    layout = _C.strided
    __torch_function__ = classmethod(overrides._keep_subclass)

    @property
    def is_cpu(self: Any) -> bool:
        """Whether the tensor is on the CPU."""
        return cast(bool, self.device.type == "cpu")

    @property
    def is_cuda(self: Any) -> bool:
        """Whether the tensor is on the GPU, under that name."""
        return cast(bool, self.device.type == "cuda")

    @property
    def is_xla(self: Any) -> bool:
        """Whether the tensor is on the xla device, under that name."""
        return cast(bool, self.device.type == "xla")

    @property
    def is_meta(self: Any) -> bool:
        """Whether the tensor is on the meta device, and so has no values."""
        return cast(bool, self.device.type == "meta")

    @property
    def itemsize(self: Any) -> int:
        """Bytes per element."""
        return cast(int, self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        """Bytes in all the elements."""
        return cast(int, self.numel() * self.itemsize)

    def element_size(self: Any) -> int:
        """Bytes per element."""
        return cast(int, self.itemsize)

    def ndimension(self: Any) -> int:
        """The number of dimensions."""
        return cast(int, self.ndim)

    def is_signed(self: Any) -> bool:
        """Whether the elements' type has negative values."""
        return cast(bool, self.dtype.is_signed)

    def is_pinned(self: Any) -> bool:
        """Whether the memory is set aside for an accelerator, which it never is."""
        return False

    def pin_memory(self: Any, device: Any = None) -> Tensor:
        """A copy to send to the accelerator. XLA stages each transfer itself, so nothing is pinned."""
        if not _device.has_accelerator():
            raise RuntimeError("pin_memory: memory is pinned for an accelerator, and davy has none")
        if not self.is_cpu:
            raise RuntimeError(
                f"pin_memory: only a tensor on the CPU can be pinned, not one on {self.device}"
            )
        return cast(Tensor, self.clone())

    def record_stream(self: Any, stream: Any) -> None:
        """Keeps the memory until `stream` has used it, as XLA does anyway."""

    def is_conj(self: Any) -> bool:
        """Whether a conjugation is pending, which it never is."""
        return False

    def is_neg(self: Any) -> bool:
        """Whether a negation is pending, which it never is."""
        return False

    def is_distributed(self: Any) -> bool:
        """Whether the tensor is spread over processes, which it never is."""
        return False

    def is_same_size(self: Any, other: Tensor) -> bool:
        """Whether both tensors have one shape."""
        return bool(self.shape == other.shape)

    def is_set_to(self: Any, tensor: Tensor) -> bool:
        """Whether both tensors view the same memory in the same way."""
        own, other = ((x._storage_id(), x.storage_offset(), x.shape, x.stride()) for x in (self, tensor))
        return own == other

    def dim_order(self: Any) -> tuple[int, ...]:
        """The dimensions as they are nested in memory, outermost first."""
        if self.is_contiguous():
            return tuple(range(self.ndim))
        return tuple(sorted(range(self.ndim), key=lambda dim: (-self.stride(dim), -self.size(dim))))

    def dense_dim(self: Any) -> int:
        """The number of dimensions that are not sparse: all of them."""
        return cast(int, self.ndim)

    def sparse_dim(self: Any) -> int:
        """The number of sparse dimensions: none."""
        return 0

    def to_dense(self: Any, dtype: _C.dtype | None = None) -> Tensor:
        """This tensor, which is dense already."""
        return Tensor.to(self, None, dtype)

    def const_data_ptr(self: Any) -> int:
        """The address of the first element."""
        return cast(int, self.data_ptr())

    def resize(self: Any, *sizes: Any) -> Tensor:
        """An older name of `reshape`."""
        return cast(Tensor, self.reshape(*sizes))

    def resize_as(self: Any, tensor: Tensor) -> Tensor:
        """An older name of `reshape_as`."""
        return cast(Tensor, self.reshape_as(tensor))

    def apply_(self: Any, callable: Callable[..., Any]) -> Tensor:
        """Replaces each element by `callable(element)`. It is slow, and has no gradient."""
        return _replace_each("apply_", callable, self)

    def map_(self: Any, other: Tensor, callable: Callable[..., Any]) -> Tensor:
        """As `apply_`, with the element of `other` as a second argument."""
        return _replace_each("map_", callable, self, other)

    def map2_(self: Any, x: Tensor, y: Tensor, callable: Callable[..., Any]) -> Tensor:
        """As `apply_`, with the elements of `x` and `y` as further arguments."""
        return _replace_each("map2_", callable, self, x, y)

    def get_device(self: Any) -> int:
        """The number of the tensor's accelerator, or -1 if it is on none."""
        return -1 if self.device.index is None else cast(int, self.device.index)

    def untyped_storage(self: Any) -> UntypedStorage:
        """The memory that this tensor shares with its views."""
        return UntypedStorage._of(self)

    def storage(self: Any) -> TypedStorage:
        """That memory as elements of this tensor's type."""
        return TypedStorage(wrap_storage=UntypedStorage._of(self), dtype=self.dtype)

    def storage_type(self: Any) -> Any:
        """The older class for this tensor's storage, such as `FloatStorage`."""
        return self.storage()._legacy_class()

    def is_shared(self: Any) -> bool:
        """Whether other processes can see writes to this tensor."""
        return _C._storage_sharing(self) != (None, None)

    def share_memory_(self: Any) -> Tensor:
        """Moves the storage to memory that child processes and `multiprocessing` share instead of copying."""
        UntypedStorage._of(self).share_memory_()
        return cast(Tensor, self)

    def set_(
        self: Any, source: Any = None, storage_offset: Any = None, size: Any = None, stride: Any = None
    ) -> Tensor:
        """Makes this tensor share a storage or another tensor, all of it or the given part."""
        if not isinstance(source, Tensor | None) or any(
            x is not None for x in (storage_offset, size, stride)
        ):
            source = _placed_in(self, source, storage_offset, size, stride)
        return cast(Tensor, _set_to_tensor(self, source))

    def cpu(self: Any, memory_format: _C.memory_format | None = None) -> Tensor:
        """This tensor on the CPU."""
        return Tensor.to(self, "cpu", memory_format=memory_format)

    def cuda(
        self: Any,
        device: Any = None,
        non_blocking: bool = False,
        memory_format: _C.memory_format | None = None,
    ) -> Tensor:
        """This tensor on the GPU."""
        return Tensor.to(
            self, "cuda" if device is None else device, None, non_blocking, memory_format=memory_format
        )

    def type(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of this tensor's type or, given a dtype or such a name, the tensor converted."""
        typed = _creation._TypedTensor.by_dtype
        if dtype is None:
            return (
                f"torch.{'' if self.get_device() < 0 else self.device.type + '.'}{typed[self.dtype].__name__}"
            )
        if dtype is Tensor or (isinstance(dtype, str) and dtype == "torch.Tensor"):
            dtype = typed[_C.get_default_dtype()]
        if isinstance(dtype, str) and dtype.startswith(("torch.cuda.", "torch.xla.")):
            _, device, name = dtype.split(".", 2)
            return self.to(device, Tensor(device="cpu").type(f"torch.{name}").dtype)
        if isinstance(dtype, str):
            named = [cls for cls in typed.values() if dtype == f"torch.{cls.__name__}"]
            if not named:
                raise ValueError(f"type: {dtype!r} names no type of tensor")
            dtype = named[0]
        if isinstance(dtype, _creation._TypedTensor):
            return self.to("cuda" if dtype.is_cuda else "cpu", dtype.dtype, non_blocking)
        return self.to(getattr(dtype, "dtype", dtype), non_blocking)

    def new(self: Any, *args: Any, device: Any = None, **named: Any) -> Tensor:
        """A tensor of this type from sizes or from one sequence of values."""
        return _creation._legacy_tensor(*args, device=device or self.device, _dtype=self.dtype, **named)

    def new_tensor(
        self: Any,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        """A copy of `data` with this tensor's type and device."""
        dtype, device = dtype or self.dtype, device or self.device
        return _creation.tensor(
            data, dtype=dtype, device=device, requires_grad=requires_grad, pin_memory=pin_memory
        )

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it depends on, or of `inputs`."""
        autograd.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def register_post_accumulate_grad_hook(self: Any, hook: Callable[[Tensor], None]) -> _C.HookHandle:
        """Calls `hook(self)` whenever this leaf's `grad` has been updated."""
        owner = weakref.ref(self)

        def call(_grad: Tensor) -> None:
            if (tensor := owner()) is not None:
                hook(tensor)

        return Tensor._register_accumulated_hook(self, call)

    @staticmethod
    def _make_wrapper_subclass(cls: Any, *args: Any, **kwargs: Any) -> Tensor:
        raise NotImplementedError(
            f"{cls.__name__} is a wrapper without elements, which needs __torch_dispatch__; davy has none"
        )

    def __repr__(self: Any) -> str:
        return format_tensor(self)

    def __format__(self: Any, spec: str) -> str:
        is_number = self.ndim == 0 and not self.is_meta and (spec or builtins.type(self) is Tensor)
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    def __div__(self: Any, other: Any) -> Tensor:
        return Tensor.__truediv__(self, other)

    def __rdiv__(self: Any, other: Any) -> Tensor:
        return Tensor.__rtruediv__(self, other)

    def __idiv__(self: Any, other: Any) -> Tensor:
        return cast(Tensor, self.div_(other))

    def __nonzero__(self: Any) -> bool:
        return bool(self)

    def __long__(self: Any) -> int:
        return int(self)

    def __int__(self: Any) -> int:
        return int(_one_number(self))

    def __float__(self: Any) -> float:
        return float(_one_number(self))

    def __complex__(self: Any) -> complex:
        return complex(_one_number(self))

    def __index__(self: Any) -> int:
        if self.numel() != 1 or self.is_floating_point() or self.is_complex():
            raise TypeError(
                f"an index must be one integer, not a {self.dtype} tensor of shape {list(self.shape)}"
            )
        return int(self.item())

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("a tensor with no dimensions cannot be iterated over")
        return iter(self.unbind(0))

    def __reversed__(self: Any) -> Tensor:
        return cast(Tensor, self.flip(0) if self.ndim else self)

    def __contains__(self: Any, element: Any) -> bool:
        return bool(self.eq(element).any())

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return (
            numpy.array(self.numpy(), dtype, copy=copy)
            if copy is not None
            else numpy.asarray(self.numpy(), dtype)
        )

    def __array_wrap__(self: Any, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        return _creation.as_tensor(array)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if self.requires_grad:
            raise BufferError("__dlpack__: the tensor requires gradients; use detach()")
        if stream not in (None, -1) or dl_device not in (None, (1, 0)):
            raise BufferError(f"__dlpack__: a CPU tensor cannot go to stream {stream} of device {dl_device}")
        return _C._to_dlpack(self.clone() if copy else self, max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return 1, 0

    def __deepcopy__(self: Any, memo: dict[Any, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("deepcopy: only a tensor with no history can be copied; use detach() first")
        # Tensors that share a storage share its copy, since the memo knows the storage's one object.
        storage = UntypedStorage._of(self)
        if self.get_device() >= 0 and id(storage) not in memo and storage.nbytes() % self.itemsize == 0:
            # The device's arrays have a type, which a copy as plain bytes would lose.
            memo[id(storage)] = UntypedStorage._of(self.storage()._elements().clone())
            memo.setdefault(id(memo), []).append(storage)
        owner = copy.deepcopy(storage, memo)._owner
        values = _C._over_storage(owner, self.dtype, self.shape, self.stride(), self.storage_offset(), False)
        twin = memo[id(self)] = Tensor._make_subclass(builtins.type(self), values, self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    def __copy__(self: Any) -> Tensor:
        twin = Tensor._make_subclass(builtins.type(self), self, self.requires_grad)
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        # Registering with that module's pickler would mean importing it, which is slow.
        if not self.is_leaf and sys._getframe(1).f_globals.get("__name__") == "multiprocessing.reduction":
            raise RuntimeError(
                "multiprocessing: this tensor was computed from one that requires gradients, and those "
                "cannot flow between processes\nhint: detach() it"
            )
        return _utils._reduce_tensor(self)


for _name, _member in vars(_Methods).items():
    if _name not in (
        "__dict__",
        "__weakref__",
        "__module__",
        "__doc__",
        "__firstlineno__",
        "__static_attributes__",
    ):
        setattr(Tensor, _name, _member)
for _name, _dtype in _CASTS.items():
    setattr(Tensor, _name, _cast_to(_name, _dtype))
for _name in ("real", "imag"):
    setattr(Tensor, _name, _assignable(getattr(Tensor, _name)))
# The other methods written here show `__torch_function__` the ops that they call.
for _name in "cpu cuda type new new_tensor backward __repr__ __format__ __array__ __deepcopy__".split():
    setattr(Tensor, _name, overrides._overridable_method(getattr(Tensor, _name)))
