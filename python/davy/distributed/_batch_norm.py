"""Batch norm with the statistics of all ranks. It is written in ops, which give it its derivatives."""

from __future__ import annotations

from typing import Any

import davy
from davy._C import Tensor
from davy.distributed.nn.functional import _Stack


def batch_norm(
    layer: Any, input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> Tensor:
    channels = input.size(1)
    if channels != layer.num_features and (layer.affine or running_mean is not None):
        raise RuntimeError(
            f"SyncBatchNorm: expected {layer.num_features} channels, but got {list(input.shape)}"
        )
    if not input.is_floating_point():
        raise RuntimeError(f"SyncBatchNorm: expected a floating-point input, not {input.dtype}")
    wide = input.to(davy.promote_types(input.dtype, davy.float32))
    others, count = [0, *range(2, input.dim())], input.numel() // max(channels, 1)
    # An empty batch must still lead the backward pass to the collective.
    var, mean = davy.var_mean(wide, others, correction=0) if count else [wide.sum(others)] * 2
    own = davy.stack([mean.double(), var.double(), davy.full_like(mean, count, dtype=davy.float64)])
    means, variances, counts = _Stack.apply(own, layer.process_group).unbind(1)
    total = int(counts.detach()[:, :1].sum().item())
    if total == 1:
        raise ValueError("SyncBatchNorm: training needs more than one value for each channel, over all ranks")
    shares = counts.detach() / max(total, 1)
    mean = (means * shares).sum(0)
    var = ((variances + (means - mean).square()) * shares).sum(0)
    if running_mean is not None and running_var is not None and total:
        with davy.no_grad():
            running_mean.lerp_(mean.to(running_mean.dtype), momentum)
            running_var.lerp_((var * (total / (total - 1))).to(running_var.dtype), momentum)
    scale = (var + layer.eps).rsqrt()
    scale = scale if layer.weight is None else scale * layer.weight
    shape = [channels, *[1] * (input.dim() - 2)]
    output = (wide - mean.to(wide.dtype).view(shape)) * scale.to(wide.dtype).view(shape)
    return (output if layer.bias is None else output + layer.bias.view(shape)).to(input.dtype)
