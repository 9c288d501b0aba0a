"""The top-level spellings of layers' ops, which order their arguments differently and number their modes."""

from collections.abc import Sequence
from typing import Any

import davy
from davy import Tensor
from davy.nn import functional as F

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_max_pool1d",
    "affine_grid_generator",
    "binary_cross_entropy_with_logits",
    "conv_tbc",
    "convolution",
    "cosine_embedding_loss",
    "ctc_loss",
    "embedding",
    "embedding_bag",
    "embedding_renorm_",
    "grid_sampler",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "hinge_embedding_loss",
    "instance_norm",
    "kl_div",
    "margin_ranking_loss",
    "max_pool1d_with_indices",
    "norm_except_dim",
    "pdist",
    "poisson_nll_loss",
    "triplet_margin_loss",
]

adaptive_avg_pool1d, adaptive_max_pool1d = F.adaptive_avg_pool1d, F.adaptive_max_pool1d_with_indices
conv_tbc, max_pool1d_with_indices, pdist = F.conv_tbc, F.max_pool1d_with_indices, F.pdist


def _named(argument: str, number: int, *names: str) -> str:
    if number not in range(len(names)):
        raise RuntimeError(f"{argument} must be one of {dict(enumerate(names))}, not {number!r}")
    return names[number]


def _reduction(number: int) -> str:
    return _named("reduction", number, "none", "mean", "sum")


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """The convolution, or its transpose, over as many dimensions as `weight` has after its channels."""
    if (rank := weight.dim() - 2) not in (1, 2, 3):
        raise RuntimeError(f"convolution: the weight needs 3 to 5 dimensions, but is {list(weight.shape)}")
    if transposed:
        op = getattr(F, f"conv_transpose{rank}d")
        return op(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)


def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.instance_norm` with the weights first."""
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast against `v`; with -1, of the whole tensor."""
    if dim == -1:
        return v.norm(pow)
    v.size(dim)
    others = [other for other in range(v.dim()) if other != dim % v.dim()]
    return davy.linalg.vector_norm(v, pow, others, keepdim=True) if others else v.unsqueeze(1).norm(pow, 1)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding` with the table first; a negative `padding_idx` means none."""
    padding = padding_idx if padding_idx >= 0 else None
    return F.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scales the rows that `indices` names down to a norm of at most `max_norm`."""
    F.embedding(indices, input, max_norm=max_norm, norm_type=norm_type)
    return input


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`nn.functional.embedding_bag`, followed by three empty tensors where PyTorch returns its workings."""
    name = _named("mode", mode, "sum", "mean", "max")
    bags = F.embedding_bag(
        indices,
        weight,
        offsets,
        None,
        2.0,
        scale_grad_by_freq,
        name,
        sparse,
        per_sample_weights,
        include_last_offset,
        padding_idx,
    )
    return bags, indices.new_zeros(0), indices.new_zeros(0), indices.new_zeros(0)


def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`nn.functional.affine_grid`."""
    return F.affine_grid(theta, size, align_corners)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample` with numbered modes."""
    mode = _named("interpolation_mode", interpolation_mode, "bilinear", "nearest", "bicubic")
    padding = _named("padding_mode", padding_mode, "zeros", "border", "reflection")
    return F.grid_sample(input, grid, mode, padding, align_corners)


grid_sampler_2d = grid_sampler_3d = grid_sampler


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = 0,
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.binary_cross_entropy_with_logits(
        input, target, weight, reduction=_reduction(reduction), pos_weight=pos_weight
    )


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 0
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 0) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


def kl_div(input: Tensor, target: Tensor, reduction: int = 0, *, log_target: bool = False) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.kl_div(input, target, reduction=_reduction(reduction), log_target=log_target)


def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 0,
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction=_reduction(reduction)
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 0,
    zero_infinity: bool = False,
) -> Tensor:
    """As in `nn.functional`, with the reduction as a number: 0 for none, 1 for the mean, 2 for the sum."""
    return F.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity
    )
