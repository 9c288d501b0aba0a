"""Families over covariance and correlation matrices."""

from __future__ import annotations

import math
import warnings

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._bounded import Beta
from davy.distributions._common import Shape, Value, gaussian, hold
from davy.distributions._gaussian import Scaled, log_diagonal, solve_lower
from davy.distributions._positive import Chi2
from davy.distributions.distribution import Distribution, _holds
from davy.distributions.exp_family import ExponentialFamily
from davy.distributions.utils import vec_to_tril_matrix


def _steps(count: int, like: Tensor) -> Tensor:
    return davy.arange(count, dtype=like.dtype, device=like.device)


class Wishart(Scaled, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors with mean 0 and this covariance."""

    support, has_rsample, _mean_carrier_measure = constraints.positive_definite, True, 0
    _batched = ("df", *Scaled._forms)

    def __init__(
        self,
        df: Value,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if sum(form is not None for form in (covariance_matrix, precision_matrix, scale_tril)) != 1:
            raise AssertionError(f"Wishart: needs exactly one of {', '.join(self._forms)}")
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        df = df if isinstance(df, Tensor) else matrix.new_full((), df)
        batch, size = davy.broadcast_shapes(df.shape, matrix.shape[:-2]), matrix.shape[-1]
        self.df = df.expand(batch)
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        self._require("parameter df", df, constraints.greater_than(size - 1))
        if not _holds(df >= size):
            warnings.warn(f"Wishart: with df below {size}, draws are often singular", stacklevel=2)
        super().__init__(batch, matrix.shape[-2:], validate_args)
        self._factorise(name, matrix)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {**self._forms, "df": constraints.greater_than(self.event_shape[-1] - 1)}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self.event_shape[-1] - 1
        return davy.where(excess > 0, excess, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        matrix = self.covariance_matrix
        diagonal = matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (matrix.square() + diagonal[..., None] * diagonal[..., None, :])

    def _freedoms(self) -> Tensor:
        """The degrees of freedom along the diagonal of Bartlett's factor."""
        return self.df[..., None] - _steps(self.event_shape[-1], self._unbroadcasted_scale_tril)

    def _draw(self, sample_shape: Shape) -> Tensor:
        size, squares = self.event_shape[-1], Chi2(self._freedoms(), False).rsample(sample_shape)
        below = vec_to_tril_matrix(gaussian((*squares.shape[:-1], size * (size - 1) // 2), squares), -1)
        diagonal = squares.sqrt().clamp(min=davy.finfo(squares.dtype).eps)
        factor = self._unbroadcasted_scale_tril @ (diagonal.diag_embed() + below)
        return factor @ factor.mT

    def rsample(self, sample_shape: Shape = (), max_try_correction: int | None = None) -> Tensor:
        """Differentiable draws. Those that round to singular are tried again, by default up to 10 times."""
        tries = 10 if max_try_correction is None else max_try_correction
        draws = self._draw(sample_shape)
        # PyTorch's stream replaces a regular first draw too, so the first try replaces everything.
        for attempt in range(tries):
            regular = self.support.check(draws) & (attempt > 0)
            if attempt > 0 and _holds(regular):
                break
            draws = davy.where(regular[..., None, None], draws, self._draw(sample_shape))
        return draws

    def _log_norm(self) -> Tensor:
        size = self.event_shape[-1]
        scale = log_diagonal(self._unbroadcasted_scale_tril) + size * math.log(2) / 2
        return self.df * scale + davy.mvlgamma(self.df / 2, size)

    def log_prob(self, value: Tensor) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        half = solve_lower(factor, self._checked(value))
        trace = solve_lower(factor, half.mT).diagonal(0, -2, -1).sum(-1)
        power = self.df - self.event_shape[-1] - 1
        return (power * davy.linalg.slogdet(value)[1] - trace) / 2 - self._log_norm()

    def entropy(self) -> Tensor:
        size = self.event_shape[-1]
        mean_log_det = ((self._freedoms() / 2).digamma() + math.log(2)).sum(-1)
        mean_log_det = mean_log_det + 2 * log_diagonal(self._unbroadcasted_scale_tril)
        return self._log_norm() + (self.df * size - (self.df - size - 1) * mean_log_det) / 2

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, (self.df - self.event_shape[-1] - 1) / 2

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        size = self.event_shape[-1]
        half_df = y + (size + 1) / 2
        return davy.mvlgamma(half_df, size) - half_df * davy.linalg.slogdet(-x)[1]


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices whose density goes as `det ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support, _unbatched = constraints.corr_cholesky, ("dim",)
    concentration: Tensor

    def __init__(self, dim: int, concentration: Value = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim = dim
        super().__init__(hold(self, concentration=concentration), (dim, dim), validate_args)

    def _weights(self, rows: Tensor) -> Tensor:
        """For each row, the beta concentration of its squared diagonal element."""
        return self.concentration[..., None] + (self.dim - 1 - rows) / 2

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        # The onion method, with PyTorch's `rows - 0.5` where the density has `rows / 2`: see the manual.
        rows = _steps(self.dim, self.concentration).clamp(min=1)
        off_diagonal = Beta(rows - 0.5, self._weights(rows), False).sample(sample_shape)
        directions = gaussian(self._extended_shape(sample_shape), off_diagonal).tril(-1)
        tiny = davy.finfo(directions.dtype).tiny
        lengths = directions.square().sum(-1, True).sqrt().clamp(min=tiny)
        below = directions / lengths * off_diagonal.sqrt()[..., None]
        return below + (1 - below.square().sum(-1)).clamp(min=tiny).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        # Row i lies on a half-sphere, with a density that is a power of its last element.
        rows = _steps(self.dim, self.concentration)[1:]
        weights, diagonal = self._weights(rows), self._checked(value).diagonal(0, -2, -1)[..., 1:]
        log_norm = rows / 2 * math.log(math.pi) + weights.lgamma() - (weights + rows / 2).lgamma()
        return (2 * (weights - 1) * diagonal.log() - log_norm).sum(-1)
