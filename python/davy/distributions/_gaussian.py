"""Normal distributions over vectors."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any, ClassVar

import davy
from davy import Size, Tensor
from davy.distributions import constraints
from davy.distributions._common import Shape, gaussian, need_dims, only_one, same_as
from davy.distributions._real import LOG_TAU
from davy.distributions.distribution import Distribution
from davy.distributions.utils import lazy_property


def identity_like(matrix: Tensor) -> Tensor:
    """The identity of a square matrix's size."""
    return davy.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def solve_lower(factor: Tensor, columns: Tensor) -> Tensor:
    """`factor⁻¹ @ columns`."""
    return davy.linalg.solve_triangular(factor, columns, upper=False)


def log_diagonal(factor: Tensor) -> Tensor:
    """The log-determinant of a triangular matrix."""
    return factor.diagonal(0, -2, -1).log().sum(-1)


def _as_columns(apply: Callable[[Tensor], Tensor], batch_dims: int, vectors: Tensor) -> Tensor:
    """Applies a map of matrices to vectors, so that its `batch_dims` of operands are not copied for each."""
    lead = vectors.shape[: max(vectors.dim() - 1 - batch_dims, 0)]
    columns = vectors.reshape((math.prod(lead), *vectors.shape[len(lead) :])).movedim(0, -1)
    result = apply(columns).movedim(-1, 0)
    return result.reshape(lead + result.shape[1:])


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    return _as_columns(bmat.matmul, bmat.dim() - 2, bvec)


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Tensor:
    return _as_columns(lambda columns: solve_lower(bL, columns), bL.dim() - 2, bx).square().sum(-1)


class Scaled(Distribution):
    """A family that takes a covariance, its inverse or its Cholesky factor, and derives the others."""

    _forms: ClassVar[dict[str, constraints.Constraint]] = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbatched = ("_unbroadcasted_scale_tril",)

    def _given(self, *forms: Tensor | None) -> tuple[str, Tensor]:
        name, matrix = only_one(self, **dict(zip(self._forms, forms, strict=True)))
        need_dims(self, name, matrix, 2)
        return name, matrix

    def _factorise(self, name: str, matrix: Tensor) -> None:
        if name == "covariance_matrix":
            matrix = davy.linalg.cholesky(matrix)
        elif name == "precision_matrix":
            # Factorising in reverse order gives P = MᵀM with M lower, whose inverse is the factor.
            inverse = davy.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = solve_lower(inverse, identity_like(matrix))
        self._unbroadcasted_scale_tril = matrix

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, -1, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._over_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._over_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = solve_lower(self._unbroadcasted_scale_tril, identity_like(self._unbroadcasted_scale_tril))
        return self._over_batch(inverse.mT @ inverse)


class Gaussian(Distribution):
    """A normal distribution whose covariance is `F Fᵀ + diag(d)`."""

    support, has_rsample = constraints.real_vector, True
    loc: Tensor
    mean = mode = same_as("loc")
    _factor: Any  # F
    _diagonal: Any = None  # d
    _half_log_det: Callable[[], Tensor]
    _precision_diagonal: Callable[[], Tensor]
    # For each column x, xᵀ Σ⁻¹ x, as a row.
    _column_distances: Callable[[Tensor], Tensor]

    def _distance(self, value: Tensor) -> Tensor:
        batch_dims = max(self._factor.dim() - 2, 0 if self._diagonal is None else self._diagonal.dim() - 1)
        return _as_columns(self._column_distances, batch_dims, value - self.loc).squeeze(-1)

    @property
    def variance(self) -> Tensor:
        shared = self._factor.square().sum(-1)
        return (shared if self._diagonal is None else shared + self._diagonal).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        draws = self.loc + _batch_mv(self._factor, gaussian(shape[:-1] + self._factor.shape[-1:], self.loc))
        return draws if self._diagonal is None else draws + self._diagonal.sqrt() * gaussian(shape, self.loc)

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            -(self._distance(self._checked(value)) + self.event_shape[0] * LOG_TAU) / 2 - self._half_log_det()
        )

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self.event_shape[0] * (1 + LOG_TAU) / 2).expand(self.batch_shape)


class MultivariateNormal(Gaussian, Scaled):
    """The Gaussian with mean `loc` and a full covariance, given in one of three forms."""

    arg_constraints = {"loc": constraints.real_vector, **Scaled._forms}
    _factor = same_as("_unbroadcasted_scale_tril")

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        need_dims(self, "loc", loc, 1)
        name, matrix = self._given(covariance_matrix, precision_matrix, scale_tril)
        batch = davy.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand((*batch, -1))
        setattr(self, name, matrix.expand((*batch, -1, -1)))
        super().__init__(batch, loc.shape[-1:], validate_args)
        if matrix.shape[-2:] != 2 * self.event_shape:
            raise ValueError(
                f"MultivariateNormal: {name} of shape {list(matrix.shape)} "
                f"does not fit loc of shape {list(loc.shape)}"
            )
        self._factorise(name, matrix)

    def _half_log_det(self) -> Tensor:
        return log_diagonal(self._factor)

    def _precision_diagonal(self) -> Tensor:
        return self._column_distances(identity_like(self._factor)).squeeze(-2)

    def _column_distances(self, columns: Tensor) -> Tensor:
        return solve_lower(self._factor, columns).square().sum(-2, True)


class LowRankMultivariateNormal(Gaussian):
    """The Gaussian with covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`, which it need not form."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _unbatched = ("_unbroadcasted_cov_factor", "_unbroadcasted_cov_diag", "_capacitance_tril")
    _factor, _diagonal = same_as("_unbroadcasted_cov_factor"), same_as("_unbroadcasted_cov_diag")

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        need_dims(self, "loc", loc, 1)
        batch, event = self._fit(loc.shape, cov_factor.shape, cov_diag.shape), loc.shape[-1:]
        self.loc, self.cov_diag = loc.expand(batch + event), cov_diag.expand(batch + event)
        self.cov_factor = cov_factor.expand((*batch, -1, -1))
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        super().__init__(batch, event, validate_args)
        inner = cov_factor.mT @ (cov_factor / cov_diag[..., None])
        self._capacitance_tril = davy.linalg.cholesky(inner + identity_like(inner))

    @staticmethod
    def _fit(loc: Size, factor: Size, diagonal: Size) -> Size:
        if factor[-2:-1] == diagonal[-1:] == loc[-1:]:
            with contextlib.suppress(RuntimeError):
                return davy.broadcast_shapes(loc[:-1], factor[:-2], diagonal[:-1])
        raise ValueError(
            "LowRankMultivariateNormal: loc, cov_factor and cov_diag need shapes [..., n], [..., n, rank] "
            f"and [..., n] that broadcast, not {list(loc)}, {list(factor)} and {list(diagonal)}"
        )

    def _correction(self) -> Tensor:
        """The A of Woodbury's identity, Σ⁻¹ = diag(1 / d) - AᵀA."""
        return solve_lower(self._capacitance_tril, (self._factor / self._diagonal[..., None]).mT)

    def _half_log_det(self) -> Tensor:
        return log_diagonal(self._capacitance_tril) + self._diagonal.log().sum(-1) / 2

    def _precision_diagonal(self) -> Tensor:
        return 1 / self._diagonal - self._correction().square().sum(-2)

    def _column_distances(self, columns: Tensor) -> Tensor:
        alone = (columns.square() / self._diagonal[..., None]).sum(-2, True)
        return alone - (self._correction() @ columns).square().sum(-2, True)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return (self._factor @ self._factor.mT + self._diagonal.diag_embed()).expand((*self.loc.shape, -1))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        correction = self._correction()
        return ((1 / self._diagonal).diag_embed() - correction.mT @ correction).expand((*self.loc.shape, -1))

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        # With the diagonal divided out, no eigenvalue is below 1.
        root = self._diagonal.sqrt()[..., None]
        shared = (self._factor / root) @ (self._factor / root).mT
        return (root * davy.linalg.cholesky(shared + identity_like(shared))).expand((*self.loc.shape, -1))
