"""Parameters as one flat vector, and back."""

from collections.abc import Iterable

import davy
from davy import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the elements of the parameters, one after another."""
    return davy.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Points each parameter at its stretch of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: vec must be a tensor, but got {type(vec).__name__}")
    targets = list(parameters)
    sizes = [target.numel() for target in targets]
    for target, stretch in zip(targets, vec.detach()[: sum(sizes)].split(sizes), strict=True):
        target.data = stretch.view_as(target)
