"""The Kullback-Leibler divergence, looked up by the classes of both distributions."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from davy import Tensor
from davy.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

_Rule = TypeVar("_Rule", bound=Callable[..., Tensor])
_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator that makes a function the rule for these two classes and their subclasses."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl: takes classes of distributions, not {kind!r}")

    def register(rule: _Rule) -> _Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


@functools.lru_cache(maxsize=1024)
def _rule_for(type_p: type, type_q: type) -> Callable[[Any, Any], Tensor]:
    ps, qs = type_p.__mro__, type_q.__mro__
    by_p = [(p, q) for p in ps for q in qs if (p, q) in _KL_REGISTRY]
    if not by_p:
        raise NotImplementedError(
            f"kl_divergence: there is no rule for {type_p.__name__} and {type_q.__name__}; "
            "register_kl adds one"
        )
    nearest_p, nearest_q = by_p[0], min(by_p, key=lambda pair: qs.index(pair[1]))
    if _KL_REGISTRY[nearest_p] is not _KL_REGISTRY[nearest_q]:
        warnings.warn(
            f"kl_divergence: two rules fit {type_p.__name__} and {type_q.__name__} equally well; "
            f"settle it with register_kl({nearest_p[0].__name__}, {nearest_q[1].__name__})",
            RuntimeWarning,
            stacklevel=3,
        )
    return _KL_REGISTRY[nearest_p]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expectation under `p` of `log p(x) - log q(x)`, for each member of the batch."""
    return _rule_for(type(p), type(q))(p, q)  # type: ignore[arg-type]
