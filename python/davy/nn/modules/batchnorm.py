"""Normalisation of each channel over the batch."""

from typing import Any

import davy
from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules._layer import Device, DType, Layer, add_parameters, reset_to_identity

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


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
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        count, momentum = self.num_batches_tracked, self.momentum
        if momentum is None:
            # Every batch so far weighs the same.
            momentum = 0.0 if count is None or count.is_meta else 1 / (count.item() + 1)
        output = F.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps
        )
        if count is not None:
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    _input_dims = (2, 3)


class BatchNorm2d(_BatchNorm):
    _input_dims = (4,)


class BatchNorm3d(_BatchNorm):
    _input_dims = (5,)
