"""Differentiable stand-ins for discrete choices, which they approach as `temperature` falls."""

from __future__ import annotations

import math

from davy import Tensor
from davy.distributions import constraints
from davy.distributions._classes import PerClass
from davy.distributions._combined import TransformedDistribution
from davy.distributions._common import Chances, Shape, Value, same_as, uniform
from davy.distributions.transforms import ExpTransform, SigmoidTransform
from davy.distributions.utils import clamp_probs, probs_to_logits
from davy.nn.functional import logsigmoid


def _log(temperature: Value) -> Value:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(Chances):
    """The log-odds of a `RelaxedBernoulli` draw."""

    support, _unbatched = constraints.real, ("temperature",)

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(self._hold_chances(probs, logits), validate_args=validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = probs_to_logits(uniform(self._extended_shape(sample_shape), self._param), is_binary=True)
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(PerClass):
    """The logarithm of a `RelaxedOneHotCategorical` draw."""

    support, has_rsample, _unbatched = constraints.real_vector, True, ("temperature",)

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        waits = -clamp_probs(uniform(self._extended_shape(sample_shape), self._param)).log()
        return ((self.logits - waits.log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        classes = self.event_shape[0]
        scores = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        return scores.sum(-1) + ((classes - 1) * _log(self.temperature) + math.lgamma(classes))


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature = same_as("base_dist.temperature")
    probs, logits = same_as("base_dist.probs"), same_as("base_dist.logits")


class RelaxedBernoulli(_Relaxed):
    """A soft coin toss, in (0, 1)."""

    arg_constraints, support = Chances.arg_constraints, constraints.unit_interval

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, False)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """A soft one-hot choice, on the simplex: the Gumbel-softmax."""

    arg_constraints, support = PerClass.arg_constraints, constraints.simplex

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, False)
        super().__init__(base, ExpTransform(), validate_args)
