"""Normalisation of each channel over the batch."""

from typing import Any

import davy
from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules._layer import (
    Device,
    DType,
    Layer,
    add_parameters,
    defer_parameters,
    materialize,
    reset_to_identity,
)
from davy.nn.modules.lazy import LazyModuleMixin
from davy.nn.modules.module import Module
from davy.nn.parameter import UninitializedBuffer

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "SyncBatchNorm",
]


class _NormBase(Layer):
    """Keeps a scale, a shift and running statistics for each channel."""

    _version = 2
    _input_dims: tuple[int, ...]
    _shown = (
        "{num_features}, eps={eps}, momentum={momentum}, affine={affine}, bias={bias}, "
        "track_running_stats={track_running_stats}"
    )

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = [num_features] if affine else None
        add_parameters(self, device, dtype, weight=shape, bias=shape if bias else None)
        statistics = {
            "running_mean": davy.zeros(num_features, device=device, dtype=dtype),
            "running_var": davy.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": davy.zeros((), device=device, dtype=davy.int64),
        }
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            for statistic, start in [
                (self.running_mean, 0),
                (self.running_var, 1),
                (self.num_batches_tracked, 0),
            ]:
                statistic.fill_(start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        reset_to_identity(self.weight, self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._input_dims:
            wanted = " or ".join(f"{dims}D" for dims in self._input_dims)
            raise ValueError(
                f"{type(self).__name__}: expected {wanted} input, but got shape {list(input.shape)}"
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *rest: Any,
        **named: Any,
    ) -> None:
        # Checkpoints of the first version, and those without metadata, may lack the counter.
        if local_metadata.get("version", 1) < 2 and (count := self.num_batches_tracked) is not None:
            kept = davy.zeros_like(count, device="cpu") if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", kept)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if not self.training:
            mean = self.running_mean
            return F.batch_norm(
                input, mean, self.running_var, self.weight, self.bias, mean is None, 0.0, self.eps
            )
        if not self.track_running_stats:
            return self._train_on(input, None, None, 0.0)
        count, momentum = self.num_batches_tracked, self.momentum
        if momentum is None:
            # Every batch so far weighs the same.
            momentum = 0.0 if count is None or count.is_meta else 1 / (count.item() + 1)
        output = self._train_on(input, self.running_mean, self.running_var, momentum)
        if count is not None:
            count.add_(1)
        return output

    def _train_on(self, input: Tensor, mean: Tensor | None, var: Tensor | None, momentum: float) -> Tensor:
        return F.batch_norm(input, mean, var, self.weight, self.bias, True, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Normalises each channel over a batch of vectors or signals."""

    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel over a batch of images."""

    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel over a batch of volumes."""

    _input_dims = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm for inputs of any rank. In training, its statistics are those of all processes' batches."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, but got shape {list(input.shape)}")

    def _train_on(self, input: Tensor, mean: Tensor | None, var: Tensor | None, momentum: float) -> Tensor:
        if not davy.distributed.is_initialized() or davy.distributed.get_world_size(self.process_group) < 2:
            return super()._train_on(input, mean, var, momentum)
        from davy.distributed._batch_norm import batch_norm

        return batch_norm(self, input, mean, var, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replaces each batch norm in `module` by one of these, which shares its tensors."""
        for name, child in module._modules.items():
            if child is not None:
                module._modules[name] = cls.convert_sync_batchnorm(child, process_group)
        if not isinstance(module, _BatchNorm):
            return module
        settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
        twin = SyncBatchNorm(*settings, process_group, device="meta")
        for name in [*twin._parameters, *twin._buffers, *module._modules, "training"]:
            setattr(twin, name, getattr(module, name))
        return twin


class _LazyNormBase(LazyModuleMixin, _NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        defer_parameters(self, device, dtype, weight=affine, bias=affine and bias)
        for name in ("running_mean", "running_var") if track_running_stats else ():
            self.register_buffer(name, UninitializedBuffer(device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()

    def _channels_of(self, input: Tensor) -> int:
        return input.size(1)

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        shape = [self._channels_of(input)]
        materialize(self, weight=shape, bias=shape, running_mean=shape, running_var=shape)
        if self.affine or self.track_running_stats:
            self.num_features = len(self.weight if self.affine else self.running_mean)


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm1d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm1d
    _input_dims = BatchNorm1d._input_dims


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm2d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm2d
    _input_dims = BatchNorm2d._input_dims


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    """A `BatchNorm3d` that takes its number of channels from its first input."""

    cls_to_become = BatchNorm3d
    _input_dims = BatchNorm3d._input_dims
