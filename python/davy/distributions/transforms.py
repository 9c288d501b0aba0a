"""Maps between sets of values, with their inverses and Jacobians."""

from __future__ import annotations

import math
from typing import Any

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions._common import Shape, Value
from davy.distributions._transform import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    _InverseTransform,  # noqa: F401
    identity_transform,
    widened,
)
from davy.distributions.distribution import Distribution
from davy.distributions.utils import (
    _sum_rightmost,
    _triangle_size,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from davy.nn.functional import logsigmoid, pad, softplus

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


def _inside_unit(p: Tensor) -> Tensor:
    limits = davy.finfo(p.dtype)
    return p.clamp(limits.tiny, 1 - limits.eps)


def _log_tanh_slope(x: Tensor) -> Tensor:
    return math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)


def _last(owner: Transform, shape: Shape, count: int) -> Shape:
    if len(shape) < count:
        raise ValueError(f"{type(owner).__name__}: needs {count} or more dimensions, not shape {list(shape)}")
    return shape[len(shape) - count :]


class _Rising(Transform):
    """A rising map of the real line that has no parameters."""

    domain, bijective, sign, _compared = constraints.real, True, 1, ()


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`1 / (1 + exp(-x))`, kept from rounding to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. Use `cache_size=1` where the result may round to ±1."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_tanh_slope(x)


class AbsTransform(Transform):
    """`|x|`."""

    domain, codomain, _compared = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class PowerTransform(Transform):
    """`x ** exponent`, for positive `x`."""

    domain = codomain = constraints.positive
    bijective, _compared = True, ("exponent",)

    def __init__(self, exponent: Value, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    def forward_shape(self, shape: Shape) -> Shape:
        return davy.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape


class AffineTransform(Transform):
    """`loc + scale * x`, for events of `event_dim` dimensions."""

    bijective, _compared = True, ("loc", "scale")

    def __init__(self, loc: Value, scale: Value, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return widened(constraints.real, self._event_dim)

    codomain = domain

    @property
    def sign(self) -> Any:
        return (
            self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if isinstance(self.scale, Tensor):
            each = self.scale.abs().log().expand(self.forward_shape(x.shape))
        else:
            each = davy.full_like(x, math.log(abs(self.scale)))
        return _sum_rightmost(each, self._event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return davy.broadcast_shapes(shape, getattr(self.loc, "shape", ()), getattr(self.scale, "shape", ()))

    inverse_shape = forward_shape


class CumulativeDistributionTransform(Transform):
    """A distribution's `cdf`."""

    codomain, bijective, sign = constraints.unit_interval, True, 1
    domain = property(lambda self: self.distribution.support)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class ReshapeTransform(Transform):
    """Gives events of `in_shape` the shape `out_shape`."""

    bijective = True
    domain = constraints.dependent_property(lambda self: self._reals(self.in_shape))
    codomain = constraints.dependent_property(lambda self: self._reals(self.out_shape))

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: {list(in_shape)} and {list(out_shape)} differ in size")

    @staticmethod
    def _reals(shape: Size) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(shape))

    def _batch(self, shape: Shape, event: Size) -> Size:
        if tuple(_last(self, shape, len(event))) != event:
            raise ValueError(f"ReshapeTransform: shape {list(shape)} does not end in {list(event)}")
        return Size(shape[: len(shape) - len(event)])

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[: x.dim() - len(self.in_shape)] + self.out_shape)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(y.shape[: y.dim() - len(self.out_shape)] + self.in_shape)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.dim() - len(self.in_shape)])

    def forward_shape(self, shape: Shape) -> Shape:
        return self._batch(shape, self.in_shape) + self.out_shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._batch(shape, self.out_shape) + self.in_shape


class SoftmaxTransform(Transform):
    """The softmax of the last dimension, which is not one to one."""

    domain, codomain, _compared = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Shape) -> Shape:
        _last(self, shape, 1)
        return shape

    inverse_shape = forward_shape


class StickBreakingTransform(Transform):
    """Maps `n` numbers to `n + 1` probabilities: each takes a share of what the earlier ones left."""

    domain, codomain, bijective, _compared = constraints.real_vector, constraints.simplex, True, ()

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        """The shifts that make zeros give equal probabilities."""
        return davy.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares = _inside_unit((x - self._offsets(x)).sigmoid())
        return pad(shares, (0, 1), value=1.0) * pad((1 - shares).cumprod(-1), (1, 0), value=1.0)

    def _inverse(self, y: Tensor) -> Tensor:
        taken = y[..., :-1]
        left = (1 - taken.cumsum(-1)).clamp(min=davy.finfo(y.dtype).tiny)
        return taken.log() - left.log() + self._offsets(taken)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() + logsigmoid(self._offsets(x) - x)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last(self, shape, 1)[0] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], _last(self, shape, 1)[0] - 1))


class CorrCholeskyTransform(Transform):
    """Maps `n (n - 1) / 2` numbers to the Cholesky factor of a correlation matrix of size `n`."""

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    @staticmethod
    def _room(y: Tensor) -> Tensor:
        """For each element below the diagonal, the squared length that its row has left."""
        return tril_matrix_to_vec(1 - pad(y.square().cumsum(-1)[..., :-1], (1, 0)), -1)

    def _call(self, x: Tensor) -> Tensor:
        limit = 1 - davy.finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(-limit, limit), -1)
        lengths = pad((1 - shares.square()).sqrt().cumprod(-1)[..., :-1], (1, 0), value=1.0)
        return (shares + davy.eye(shares.shape[-1], dtype=x.dtype, device=x.device)) * lengths

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) * self._room(y).rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: object = None) -> Tensor:
        return (self._room(y).log() / 2 + _log_tanh_slope(x)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        size = _triangle_size(_last(self, shape, 1)[0], -1)
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Shape) -> Shape:
        rows, columns = _last(self, shape, 2)
        if rows != columns:
            raise ValueError(f"CorrCholeskyTransform: needs square matrices, not shape {list(shape)}")
        return Size((*shape[:-2], rows * (rows - 1) // 2))


class LowerCholeskyTransform(Transform):
    """Keeps a matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain, _compared = widened(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """The positive definite matrix whose Cholesky factor is `LowerCholeskyTransform`'s result."""

    domain, codomain, _compared = widened(constraints.real, 2), constraints.positive_definite, ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(davy.linalg.cholesky(y))
