"""The forms of norms and dropout that also give their statistics or their mask."""

from __future__ import annotations

from collections.abc import Sequence

import davy
from davy._C import Tensor
from davy.nn import functional as F

__all__ = ["native_batch_norm", "native_dropout", "native_group_norm", "native_layer_norm"]

_WithStatistics = tuple[Tensor, Tensor, Tensor]


def _statistics(
    input: Tensor, dims: Sequence[int], keepdim: bool, eps: float, *parameters: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The mean and the reciprocal of the deviation, in the type of the parameters if there are any."""
    wide = input.to(davy.promote_types(input.dtype, davy.float32))
    variance, mean = davy.var_mean(wide, dims, correction=0, keepdim=keepdim)
    dtype = next(tensor for tensor in (*parameters, input) if tensor is not None).dtype
    return mean.to(dtype), (variance + eps).rsqrt().to(dtype)


def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> _WithStatistics:
    """`layer_norm`, with the mean of each row and the reciprocal of its deviation."""
    output = F.layer_norm(input, normalized_shape, weight, bias, eps)
    return output, *_statistics(input.detach(), [*range(-len(normalized_shape), 0)], True, eps, weight, bias)


def native_group_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
) -> _WithStatistics:
    """`group_norm`, with the mean of each group and the reciprocal of its deviation."""
    if input.numel() != N * C * HxW:
        raise RuntimeError(f"native_group_norm: the shape {list(input.shape)} does not hold {N}x{C}x{HxW}")
    output = F.group_norm(input.reshape(N, C, HxW), group, weight, bias, eps).reshape(input.shape)
    return output, *_statistics(input.reshape(N, group, C // group * HxW), [2], False, eps, weight, bias)


def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> _WithStatistics:
    """`batch_norm`, with each channel's mean and reciprocal deviation, which are empty unless `training`."""
    output = F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    parameters = weight, bias, running_mean, running_var
    if not training:
        like = next(tensor for tensor in parameters if tensor is not None)
        return output, like.new_zeros(0), like.new_zeros(0)
    return output, *_statistics(input.detach(), [0, *range(2, input.dim())], False, eps, *parameters)


def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """`dropout`, with the mask of the elements that were kept."""
    if train is False:
        return input.clone(), davy.ones_like(input, dtype=davy.bool)
    if not 0 <= p <= 1:
        raise RuntimeError(f"native_dropout: p must be between 0 and 1, not {p}")
    kept = davy.empty_like(input, dtype=davy.bool).bernoulli_(1 - p)
    return (input * kept).mul_(0.0 if p == 1 else 1 / (1 - p)), kept
