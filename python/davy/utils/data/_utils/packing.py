"""Pickles batches without copying the bytes of their large tensors and arrays."""

from __future__ import annotations

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

import davy
from davy import Tensor

# Below this, a copy costs less than a call to the system.
_SEPARATE_FROM = 1 << 14


def _rebuild(data: Any, dtype: davy.dtype, shape: list[int], order: list[int]) -> Tensor:
    dense = davy.from_numpy(np.frombuffer(data, np.uint8)).view(dtype).view([shape[dim] for dim in order])
    return dense.permute([order.index(dim) for dim in range(len(order))]).detach()


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not value.is_leaf:
            raise RuntimeError(
                "DataLoader: a tensor in the batch was computed from one that requires gradients, and those "
                "cannot flow between processes\nhint: detach() it, or compute it outside the workers"
            )
        if (
            type(value) is not Tensor
            or value.requires_grad
            or vars(value)
            or not (value.is_cpu and value.numel())
        ):
            return NotImplemented
        if value.is_shared():
            return NotImplemented
        # Only its own elements, since a sample is often a view of the whole dataset.
        # Their order in memory is kept.
        order = list(range(value.ndim))
        if not value.is_contiguous():
            order.sort(key=lambda dim: -value.stride(dim))
        dense = value.permute(order).contiguous()
        data = dense.as_strided([dense.numel()], [1]).view(davy.uint8).numpy()
        buffer = pickle.PickleBuffer(data if data.flags.writeable else data.copy())
        return _rebuild, (buffer, value.dtype, list(value.shape), order)


def pack(value: Any) -> list[memoryview]:
    stream, separate = io.BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= _SEPARATE_FROM:
            separate.append(data)
        return data.nbytes < _SEPARATE_FROM

    _Pickler(stream, 5, True, stays_inside).dump(value)
    return [stream.getbuffer(), *separate]


def unpack(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])
