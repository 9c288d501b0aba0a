"""The losses that take lists, callables or options besides tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import davy
from davy import _C, Tensor
from davy.autograd import Function
from davy.nn._ops import cross_entropy, linear, pairwise_distance
from davy.nn._overridable import overridable

__all__ = ["ctc_loss", "linear_cross_entropy", "triplet_margin_with_distance_loss"]

# Chunks of fewer rows make the products slow.
_LEAST_ROWS = 128
_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda losses: losses,
    "mean": davy.mean,
    "sum": davy.sum,
}


def _reducer(op: str, reduction: str) -> Callable[[Tensor], Tensor]:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return _REDUCTIONS[reduction]


@overridable
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of `targets`, over all their alignments with `[frames, batch, classes]`."""
    frames, labels = (
        davy.as_tensor(given, device=log_probs.device) for given in (input_lengths, target_lengths)
    )
    return _C.ctc_loss(log_probs, targets, frames, labels, blank, reduction, zero_infinity)


@overridable
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own."""
    name = "triplet_margin_with_distance_loss"
    reduce = _reducer(name, reduction)
    if margin <= 0:
        raise ValueError(f"{name}: the margin must be positive, not {margin}")
    if len(set(ranks := [tensor.dim() for tensor in (anchor, positive, negative)])) > 1:
        raise RuntimeError(f"{name}: all three tensors need the same number of dimensions, but have {ranks}")
    distance: Any = pairwise_distance if distance_function is None else distance_function
    near, apart = distance(anchor, positive), distance(anchor, negative)
    if swap:
        apart = apart.minimum(distance(positive, negative))
    return reduce((margin + near - apart).clamp_min(0))


class _Recomputed(Function):
    """`compute(*tensors)`, whose intermediate values are not kept but made again for the backward pass."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
        ctx.compute = compute
        ctx.save_for_backward(*tensors)
        return compute(*tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        needs, recorded = ctx.needs_input_grad[1:], davy.is_grad_enabled()
        with davy.enable_grad():
            tensors = [x.view_as(x) if need else x for x, need in zip(ctx.saved_tensors, needs, strict=True)]
            wanted = [x for x, need in zip(tensors, needs, strict=True) if need]
            found = iter(davy.autograd.grad(ctx.compute(*tensors), wanted, gradient, create_graph=recorded))
        return None, *(next(found) if need else None for need in needs)


def _chunk_size(options: Any, rows: int, features: int, classes: int) -> int:
    if options.batch_chunk_size is not None or options.chunking_method is None:
        return options.batch_chunk_size or max(rows, 1)
    parts = int(options.chunking_method.partition(":")[2] or 1)
    return max(rows * features // max(classes * parts, 1), _LEAST_ROWS)


def _misfit(input: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    shapes = f"the input is {list(input.shape)} and linear_weight {list(weight.shape)}"
    if input.dim() not in (1, 2) or weight.dim() < 2 or input.size(-1) != weight.size(-1):
        return f"[batch, features] or [features] needs a weight [classes, ..., features], but {shapes}"
    if input.dim() == 1 and weight.dim() > 2:
        return f"several losses for each sample need a batch, but {shapes}"
    if bias is not None and bias.shape != weight.shape[:-1]:
        return f"linear_bias must have the shape {list(weight.shape[:-1])}, not {list(bias.shape)}"
    return None


@overridable
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of a linear layer. With `options`, only a chunk of the logits exists at a time."""
    if problem := _misfit(input, linear_weight, linear_bias):
        raise RuntimeError(f"linear_cross_entropy: {problem}")
    if ignore_index is not None and target.is_floating_point():
        raise RuntimeError(
            "linear_cross_entropy: ignore_index needs classes as the target, not probabilities"
        )
    ignored, classes = -100 if ignore_index is None else ignore_index, linear_weight.shape[:-1]
    reduce, chunked = _reducer("linear_cross_entropy", reduction), options is not None and input.dim() == 2

    def loss(rows: Tensor, truth: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        logits = linear(rows, matrix, bias).unflatten(-1, classes)
        return cross_entropy(
            logits, truth, weight, None, ignored, None, "none" if chunked else reduction, label_smoothing
        )

    layer = [linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten()]
    if not chunked:
        whole = loss(input, target, *layer)  # type: ignore[arg-type]
        return whole if options is None else whole.to(input.dtype)
    if target.shape[:1] != input.shape[:1]:
        raise ValueError(
            f"linear_cross_entropy: {len(input)} samples cannot have a target {list(target.shape)}"
        )
    # The chunks' gradients are summed in the wider type.
    dtype = davy.promote_types(input.dtype, options.acc_dtype or davy.float32)
    layer = [None if tensor is None else tensor.to(dtype) for tensor in layer]
    weight, target = (
        None if weight is None else weight.to(dtype),
        target.to(dtype) if target.is_floating_point() else target,
    )
    size = _chunk_size(options, len(input), input.size(1), classes.numel())
    chunks = zip(input.to(dtype).split(size), target.split(size), strict=True)
    losses = davy.cat([_Recomputed.apply(loss, rows, truth, *layer) for rows, truth in chunks])
    if reduction != "mean" or target.is_floating_point():
        return reduce(losses).to(input.dtype)
    counted = target != ignored
    total = counted.sum() if weight is None else (weight[target * counted] * counted).sum()
    return (losses.sum() / total).to(input.dtype)
