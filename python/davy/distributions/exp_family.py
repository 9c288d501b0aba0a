"""Families whose entropy and divergences follow from their log-normaliser."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import davy
from davy import Tensor
from davy.distributions.distribution import Distribution
from davy.distributions.utils import _sum_rightmost

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """Densities `exp(<t(x), θ> - F(θ) + k(x))`.

    A subclass gives θ as `_natural_params`, F as `_log_normalizer`, and E[k] as `_mean_carrier_measure`.
    """

    _log_normalizer: Callable[..., Tensor]

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:  # type: ignore[no-redef]
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Any:
        raise self._lacks("_mean_carrier_measure")

    def _tangent_at(self, point: Sequence[Any]) -> Tensor:
        """The value at `point` of the plane that touches F at θ."""
        natural = self._natural_params
        learns = davy.is_grad_enabled() and any(theta.requires_grad for theta in natural)
        with davy.enable_grad():
            inputs = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in natural]
            height = self._log_normalizer(*inputs)
            slopes = davy.autograd.grad(height.sum(), inputs, create_graph=learns)
        result = height if learns else height.detach()
        for slope, theta, target in zip(slopes, natural, point, strict=True):
            result = result + _sum_rightmost(slope * (target - theta), max(theta.dim() - height.dim(), 0))
        return result

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        return self._tangent_at([0] * len(self._natural_params)) - carrier
