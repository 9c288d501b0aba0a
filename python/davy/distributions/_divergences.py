"""The built-in rules of `kl_divergence`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor
from davy.distributions._bounded import Beta, ContinuousBernoulli, Dirichlet, Uniform, _cumulant
from davy.distributions._classes import Categorical, OneHotCategorical
from davy.distributions._combined import Independent, TransformedDistribution
from davy.distributions._common import log_beta, weigh
from davy.distributions._counts import Bernoulli, Binomial, Geometric, Poisson
from davy.distributions._derived import Gumbel, HalfNormal, Pareto
from davy.distributions._gaussian import Gaussian
from davy.distributions._positive import Exponential, Gamma
from davy.distributions._real import LOG_TAU, Cauchy, Laplace, Normal
from davy.distributions.distribution import _holds
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.kl import kl_divergence, register_kl
from davy.distributions.utils import _sum_rightmost, euler_constant
from davy.nn.functional import logsigmoid


def _refuse(p: object, q: object, reason: str) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: no rule for {type(p).__name__} and {type(q).__name__} {reason}"
    )


def _need_same_events(p: Any, q: Any) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: event shapes {list(p.event_shape)} and {list(q.event_shape)} differ"
        )


def _outcome(p: Tensor, log_p: Tensor, q: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's `p log(p / q)`, also where either is 0."""
    term = p * davy.where((p == 0) | (q == 0), 0, log_p - log_q)
    return davy.where((q == 0) & (p != 0), math.inf, term)


def _trial(p: Any, q: Any) -> Tensor:
    success = _outcome(p.probs, logsigmoid(p.logits), q.probs, logsigmoid(q.logits))
    return success + _outcome(1 - p.probs, logsigmoid(-p.logits), 1 - q.probs, logsigmoid(-q.logits))


register_kl(Bernoulli, Bernoulli)(_trial)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if not _holds(p.total_count >= q.total_count):
        raise _refuse(p, q, "where the second has the larger total_count")
    each = p.probs * (p.logits - q.logits) + logsigmoid(-p.logits) - logsigmoid(-q.logits)
    return davy.where(p.total_count > q.total_count, math.inf, p.total_count * each)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - q.probs.log() - weigh(p.mean, (-q.probs).log1p())


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Any, q: Any) -> Tensor:
    return _outcome(p.probs, p.logits, q.probs, q.logits).sum(-1)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return _outcome(p.rate, p.rate.log(), q.rate, q.rate.log()) + (q.rate - p.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - davy.xlogy(p.probs, q.rate) - p.entropy()


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() - 1 + shift.square()) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-gap / p.scale).exp() - 1 + gap / q.scale - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return q._log_normalizer(b) - p._log_normalizer(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    _need_same_events(p, q)
    trace = q._column_distances(p._factor).sum((-2, -1))
    if p._diagonal is not None:
        trace = trace + (p._diagonal * q._precision_diagonal()).sum(-1)
    return (trace - p.event_shape[0] + q._distance(p.loc)) / 2 + (q._half_log_det() - p._half_log_det())


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _refuse(p, q, "has been registered; register_kl adds one")
    return q._log_normalizer(*q._natural_params) - p._tangent_at(q._natural_params)


@register_kl(HalfNormal, HalfNormal)
@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _refuse(p, q, "whose transforms or event shapes differ")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Independent, Independent)
def _independents(p: Independent[Any], q: Independent[Any]) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _refuse(p, q, "whose reinterpreted_batch_ndims differ")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


# The other pairs are a cross-entropy less an entropy. Each `log q(x)` is linear in a few functions of x,
# so its expectation takes those of these functions under p.


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    low, high = low.clamp(min=0), high.clamp(min=0)  # Below 0 the divergence is infinite anyway.
    width = davy.where(high > low, high - low, 1)
    return (
        high * high.masked_fill(high == 0, 1).log() - low * low.masked_fill(low == 0, 1).log()
    ) / width - 1


def _mean_log(p: Any) -> Tensor:
    """E[log x]."""
    if isinstance(p, Uniform):
        return _uniform_mean_log(p.low, p.high)
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., 0]
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return (p.concentration.digamma() if isinstance(p, Gamma) else -euler_constant) - p.rate.log()


def _log_mean_decay(p: Any, t: Tensor) -> Tensor:
    """log E[exp(-t x)], for positive t."""
    if isinstance(p, Uniform):
        return _cumulant(t * (p.low - p.high), 0) - t * p.low
    if isinstance(p, Normal):
        return (t * p.scale).square() / 2 - t * p.loc
    if isinstance(p, Gumbel):
        return (1 + t * p.scale).lgamma() - t * p.loc
    return -(t / p.rate).log1p() * (p.concentration if isinstance(p, Gamma) else 1)


def _under_normal(p: Any, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.scale.log() + LOG_TAU / 2


def _under_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    distance = math.sqrt(2) * p.scale * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return distance / q.scale + (2 * q.scale).log()


def _under_gumbel(p: Any, q: Gumbel) -> Tensor:
    decay = (_log_mean_decay(p, 1 / q.scale) + q.loc / q.scale).exp()
    return decay + (p.mean - q.loc) / q.scale + q.scale.log()


def _under_gamma(p: Any, q: Gamma) -> Tensor:
    a = q.concentration
    return q.rate * p.mean - (a - 1) * _mean_log(p) + a.lgamma() - a * q.rate.log()


def _under_pareto(p: Any, q: Pareto) -> Tensor:
    return (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()


def _under_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _mean_log(p) - (b - 1) * _uniform_mean_log(1 - p.high, 1 - p.low)


_BOUNDED = (Uniform, Beta, ContinuousBernoulli)
# For each q: its cross-entropy, and the families p for which that is known.
_CROSS_ENTROPIES: dict[type, tuple[Callable[[Any, Any], Tensor], tuple[type, ...]]] = {
    Normal: (_under_normal, (*_BOUNDED, Exponential, Gamma, Gumbel, Laplace, Pareto)),
    Laplace: (_under_laplace, (Normal,)),
    Gumbel: (_under_gumbel, (Uniform, Exponential, Gamma, Gumbel, Normal)),
    Exponential: (lambda p, q: q.rate * p.mean - q.rate.log(), (*_BOUNDED, Gamma, Pareto)),
    Gamma: (_under_gamma, (Uniform, Beta, Exponential, Gamma, Pareto)),
    Pareto: (_under_pareto, (Uniform, Pareto)),
    Uniform: (lambda p, q: q.entropy(), _BOUNDED),
    Beta: (_under_beta, (Uniform,)),
    ContinuousBernoulli: (lambda p, q: _cumulant(q.logits, 0) - q.logits * p.mean, _BOUNDED),
}


def _from_cross_entropy(cross_entropy: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    def rule(p: Any, q: Any) -> Tensor:
        result, inner, outer = cross_entropy(p, q) - p.entropy(), p.support, q.support
        below = getattr(inner, "lower_bound", -math.inf) < getattr(outer, "lower_bound", -math.inf)
        above = getattr(inner, "upper_bound", math.inf) > getattr(outer, "upper_bound", math.inf)
        return davy.where(davy.as_tensor(below | above, device=result.device), math.inf, result)

    return rule


def _infinite(p: Any, q: Any) -> Tensor:
    return davy.full_like(p.mean + q.mean, math.inf)


_UNBOUNDED = (Normal, Laplace, Gumbel)
# For each q: the families that put mass outside its support, whatever the parameters.
_ESCAPING: dict[type, tuple[type, ...]] = {
    **dict.fromkeys(_BOUNDED, (*_UNBOUNDED, Exponential, Gamma, Pareto)),
    **dict.fromkeys((Exponential, Gamma), _UNBOUNDED),
    **dict.fromkeys((Bernoulli, Binomial), (Poisson,)),
    Pareto: (*_UNBOUNDED, Exponential, Gamma, Beta, ContinuousBernoulli),
}

for _q, (_cross_entropy, _families) in _CROSS_ENTROPIES.items():
    for _p in _families:
        register_kl(_p, _q)(_from_cross_entropy(_cross_entropy))
for _q, _families in _ESCAPING.items():
    for _p in _families:
        register_kl(_p, _q)(_infinite)
