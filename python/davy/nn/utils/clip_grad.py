"""Limits on the size of gradients. `foreach` chooses among equal implementations, of which there is one."""

from collections.abc import Iterable

import davy
from davy import Tensor
from davy.nn._outdated import without_underscore

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_"]

_Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: _Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: _Tensors) -> list[Tensor]:
    return [gradient for parameter in _listed(parameters) if (gradient := parameter.grad) is not None]


def _shrink(gradients: list[Tensor], max_norm: float, total_norm: Tensor) -> None:
    with davy.no_grad():
        factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
        if not factor.is_cpu or factor.item() != 1:
            for gradient in gradients:
                gradient.mul_(factor)


def _get_total_norm(
    tensors: _Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    dtype: davy.dtype | None = None,
) -> Tensor:
    """The norm of all the tensors' elements, taken as one vector, in `dtype` if that is given."""
    order = float(norm_type)
    with davy.no_grad():
        norms = [tensor.norm(order, dtype=dtype) for tensor in _listed(tensors)]
        total = davy.stack(norms).norm(order) if norms else davy.tensor(0.0, dtype=dtype)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm of order {order} is non-finite: {total.item()}")
    return total


def _clip_grads_with_norm_(
    parameters: _Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """As `clip_grad_norm_`, for a norm that is already known."""
    _shrink(_gradients(parameters), max_norm, total_norm)


def clip_grad_norm_(
    parameters: _Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients down to a total norm of at most `max_norm`, and returns the norm they had."""
    gradients = _gradients(parameters)
    total = _get_total_norm(gradients, norm_type, error_if_nonfinite)
    _shrink(gradients, max_norm, total)
    return total


def clip_grad_value_(parameters: _Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamps each element of the gradients to `[-clip_value, clip_value]`."""
    with davy.no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = without_underscore(clip_grad_norm_)
