"""The bytes that tensors share."""

from __future__ import annotations

from davy import _C


class UntypedStorage:
    """The memory behind a tensor and all its views. `Tensor.untyped_storage()` gives one."""

    def __init__(self, owner: _C.Tensor) -> None:
        self._owner = owner.detach()

    @property
    def device(self) -> _C.device:
        return self._owner.device

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._owner._storage_bytes().data_ptr()

    def nbytes(self) -> int:
        """The length in bytes."""
        return self._owner._storage_bytes().numel()

    size = __len__ = nbytes
