"""What the two forms of weight norm and of spectral norm share: as parametrisations, and as hooks."""

from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules.conv import _ConvTransposeNd
from davy.nn.modules.module import Module
from davy.nn.parameter import is_lazy


def weight_of(op: str, module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or is_lazy(weight):
        raise ValueError(
            f"{op}: {type(module).__name__}.{name} must be a tensor with a shape, not {weight!r}"
        )
    return weight


def with_lengths(directions: Tensor, lengths: Tensor, dim: int) -> Tensor:
    return directions * (lengths / davy.norm_except_dim(directions, 2, dim))


def output_dim(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def starting_vectors(matrix: Tensor, iterations: int, eps: float) -> list[Tensor]:
    """Random guesses at the first left and right singular vectors."""
    if iterations <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, but got {iterations}")
    return [F.normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def iterate(matrix: Tensor, left: Tensor, right: Tensor, iterations: int, eps: float) -> None:
    """Steps of the power method, in place. Each updates `left` first."""
    with davy.no_grad():
        for _ in range(iterations):
            left.copy_(F.normalize(matrix.mv(right), dim=0, eps=eps))
            right.copy_(F.normalize(matrix.mH.mv(left), dim=0, eps=eps))


def largest_singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # The vectors may move on before the backward pass reads them.
    return left.clone().vdot(matrix.mv(right.clone()))


def find_hook(table: dict[int, Any], matches: Callable[[Any], bool]) -> int | None:
    return next((key for key, hook in table.items() if matches(hook)), None)
