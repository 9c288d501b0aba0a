"""Shows tensors to MPI, as NumPy arrays in the host's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import davy
from davy import _C
from davy._C import Tensor

# Not NumPy's own name, since `import davy` does not import NumPy.
Array: TypeAlias = Any


def as_array(tensor: Tensor) -> Array:
    return (tensor.view(davy.int16) if tensor.dtype == davy.bfloat16 else tensor).numpy()


def as_tensor(array: Array, dtype: davy.dtype) -> Tensor:
    return davy.from_numpy(array).view(dtype)


def describe(dtype: davy.dtype, shape: Sequence[int]) -> str:
    """What ranks must agree on. Programs mix scalars with `[1]`, so dimensions of size 1 are left out."""
    return f"{str(dtype).removeprefix('torch.')} {[size for size in shape if size != 1] or [1]}"


class Host:
    """One tensor of a call. A CPU tensor is read when the call's turn comes, after earlier calls wrote it."""

    def __init__(self, caller: str, tensor: Tensor, is_written: bool) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: expected a tensor, not {type(tensor).__name__}")
        if tensor.is_meta:
            raise RuntimeError(f"{caller}: a tensor on the meta device has no values")
        self.tensor, self.dtype, self.shape, self.is_written = tensor, tensor.dtype, tensor.shape, is_written
        self.form, self.is_on_device = describe(tensor.dtype, tensor.shape), tensor.device.type != "cpu"
        # Under `compile`, the ops that wait to read the tensor must run before it is written.
        self._array: Array = _C._call_at_once(lambda: as_array(tensor.detach().cpu()), (), {})
        repeats = any(size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        if is_written and tensor.numel() and (repeats or not self._array.flags.writeable):
            why = "its elements share memory, as after expand()" if repeats else "its memory is read-only"
            raise RuntimeError(f"{caller}: the result cannot be written to this tensor: {why}")

    def read(self) -> Array:
        """The elements in order: the tensor's own memory, if that is contiguous."""
        return self._array.ravel()

    def write(self, flat: Array) -> None:
        """Takes back what `read` gave."""
        if not self._array.flags.c_contiguous:
            self._array[...] = flat.reshape(self._array.shape)

    def upload(self) -> None:
        with davy.inference_mode(self.tensor.is_inference()):
            self.tensor.data.copy_(as_tensor(self._array, self.dtype))
