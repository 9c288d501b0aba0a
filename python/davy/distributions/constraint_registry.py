"""Transforms from unconstrained numbers to the set that a constraint describes.

Those of `biject_to` are one to one and have a Jacobian. Those of `transform_to` may take more numbers than
needed, which suits optimisation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from davy import Tensor
from davy.distributions import constraints as c
from davy.distributions import transforms as t

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Called with a constraint, gives the transform that is registered for its class."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], t.Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], t.Transform] | None = None) -> Any:
        """Has `factory` make the transforms for a class of constraints. Without it, is a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, c.Constraint):
            raise TypeError(f"register: takes a constraint or its class, not {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: c.Constraint) -> t.Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__}")
        return self._registry[type(constraint)](constraint)


def _beyond(bound: Any, direction: int) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(bound, direction)])


def _between(bounds: Any) -> t.Transform:
    low, high = bounds.lower_bound, bounds.upper_bound
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and (low, high) == (0, 1):
        return t.SigmoidTransform()
    return t.ComposeTransform([t.SigmoidTransform(), t.AffineTransform(low, high - low)])


def _with_common_rules() -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(c.real, lambda _: t.identity_transform)
    to.register(c.greater_than, lambda x: _beyond(x.lower_bound, 1))
    to.register(c.greater_than_eq, lambda x: _beyond(x.lower_bound, 1))
    to.register(c.less_than, lambda x: _beyond(x.upper_bound, -1))
    to.register(c.interval, _between)
    to.register(c.half_open_interval, _between)
    to.register(c.corr_cholesky, lambda _: t.CorrCholeskyTransform())
    to.register(c.cat, lambda x: t.CatTransform(map(to, x.cseq), x.dim, x.lengths))
    to.register(c.stack, lambda x: t.StackTransform(map(to, x.cseq), x.dim))
    to.register(
        c.independent, lambda x: t.IndependentTransform(to(x.base_constraint), x.reinterpreted_batch_ndims)
    )
    return to


biject_to = _with_common_rules()
biject_to.register(c.simplex, lambda _: t.StickBreakingTransform())

transform_to = _with_common_rules()
transform_to.register(c.simplex, lambda _: t.SoftmaxTransform())
transform_to.register(c.lower_cholesky, lambda _: t.LowerCholeskyTransform())
transform_to.register(c.positive_definite, lambda _: t.PositiveDefiniteTransform())
transform_to.register(c.positive_semidefinite, lambda _: t.PositiveDefiniteTransform())
