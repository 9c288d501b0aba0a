"""Families that choose among classes."""

from __future__ import annotations

import math
from typing import ClassVar

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._common import Chances, Shape, listed, need_dims, only_one, same_as, weigh
from davy.distributions._counts import Binomial
from davy.distributions.distribution import Distribution
from davy.nn.functional import one_hot


class Categorical(Chances):
    """An index into the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support, _is_binary, _unbatched = True, False, ("_num_events",)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = only_one(self, probs=probs, logits=logits)
        need_dims(self, name, given, 1)
        self._param = given / given.sum(-1, True) if logits is None else given - given.logsumexp(-1, True)
        setattr(self, name, self._param)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        """NaN, since classes have no order."""
        return self._param.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape, count = self._extended_shape(sample_shape), math.prod(sample_shape)
        if count == 0:
            return self._param.new_empty(shape, dtype=davy.int64)
        return davy.multinomial(self.probs.detach().reshape(-1, self._num_events), count, True).T.reshape(
            shape
        )

    def log_prob(self, value: Tensor) -> Tensor:
        shape = davy.broadcast_shapes(self._checked(value).shape, self.logits.shape[:-1])
        return self.logits.expand((*shape, -1)).gather(-1, value.long().expand(shape)[..., None]).squeeze(-1)

    def entropy(self) -> Tensor:
        # The floor keeps a masked class's 0 * -inf out of the sum and its gradient.
        return -(self.probs * self.logits.clamp(min=davy.finfo(self.logits.dtype).min)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return listed(davy.arange(self._num_events, device=self._param.device), self, expand)


class PerClass(Distribution):
    """A family whose events are vectors with an element for each class."""

    arg_constraints = Categorical.arg_constraints
    _batched: ClassVar[tuple[str, ...]] = ("_categorical",)
    probs, logits = same_as("_categorical.probs"), same_as("_categorical.logits")
    param_shape, _param = same_as("_categorical.param_shape"), same_as("_categorical._param")
    _new = same_as("_categorical._new")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args=False)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args)


class OneHotCategorical(PerClass):
    """A categorical choice, as a vector of zeros with a single 1."""

    support, has_enumerate_support = constraints.one_hot, True
    mean = same_as("probs")

    @property
    def mode(self) -> Tensor:
        return one_hot(self._categorical.mode, self.event_shape[0]).to(self._param.dtype)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return one_hot(self._categorical.sample(sample_shape), self.event_shape[0]).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).max(-1)[1])

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        like = self._param
        return listed(davy.eye(self.event_shape[0], dtype=like.dtype, device=like.device), self, expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A one-hot choice whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(PerClass):
    """How often each class comes up in `total_count` choices."""

    _unbatched = ("total_count",)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be one int, not {total_count!r}")
        if total_count < 0:
            raise ValueError(f"Multinomial: total_count must not be negative, but is {total_count}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choices = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = choices.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, choices, davy.ones_like(choices)).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(davy.result_type(value, self._param))
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + weigh(value, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        # Each class's count is binomial, which gives the expected logarithm of its factorial.
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() + factorials - math.lgamma(self.total_count + 1)
