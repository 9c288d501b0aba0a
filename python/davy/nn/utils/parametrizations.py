"""Ready-made parametrisations: orthogonal matrices, weight norm and spectral norm."""

import functools
from typing import Any, TypeVar

import davy
from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules.module import Module
from davy.nn.utils import _norms
from davy.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)
_MAPS = ("matrix_exp", "cayley", "householder")
# Steps of the power method before the first use.
_WARM_UP = 15


def _orthonormal(tall: Tensor) -> Tensor:
    """The Q of that QR decomposition whose R has no negative diagonal, so that an orthogonal matrix stays."""
    q, r = davy.linalg.qr(tall)
    signs = r.diagonal(0, -2, -1).sgn()
    return q * signs.masked_fill(signs == 0, 1).unsqueeze(-2)


class _Orthogonal(Module):
    """Maps any matrix to an orthogonal one, turned by `base` if there is one."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        free = self._tall(X)
        below, (rows, columns) = free.tril(-1), free.shape[-2:]
        if self.orthogonal_map == "householder":
            # The diagonal is not trained: it holds the sign of each column.
            signs = free.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
            result = davy.linalg.householder_product(below, 2 / (1 + below.square().sum(-2))) * signs
        else:
            half = F.pad(free.tril(), (0, rows - columns))
            skew, eye = half - half.mH, davy.eye(rows, dtype=X.dtype, device=X.device)
            is_cayley = self.orthogonal_map == "cayley"
            square = (
                davy.linalg.solve(eye - skew / 2, eye + skew / 2)
                if is_cayley
                else davy.linalg.matrix_exp(skew)
            )
            result = square[..., :columns]
        return self._tall(self.base @ result if hasattr(self, "base") else result)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(
                f"orthogonal: the matrix must have the shape {list(self.shape)}, not {list(Q.shape)}"
            )
        tall = self._tall(Q)
        *batch, rows, columns = tall.shape
        if hasattr(self, "base"):
            spare = davy.randn(*batch, rows, rows - columns, dtype=Q.dtype, device=Q.device)
            self.base = _orthonormal(davy.cat([tall, spare], -1))
            return -davy.eye(*Q.shape[-2:], dtype=Q.dtype, device=Q.device).expand(Q.shape).contiguous()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal: {self.orthogonal_map} can be assigned only with use_trivialization"
            )
        reflectors, scales = davy.geqrf(tall)
        # A scale of zero means no reflection, where `forward` always reflects.
        diagonal = reflectors.diagonal(0, -2, -1)
        diagonal.copy_(davy.where(scales == 0, -diagonal.sign(), diagonal.sign()))
        return self._tall(reflectors)


def orthogonal(
    module: _M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _M:
    """Keeps matrices orthogonal through the map "matrix_exp", "cayley" or "householder"."""
    weight = _norms.weight_of("orthogonal", module, name)
    if weight.dim() < 2:
        raise ValueError(f"orthogonal: {name} must hold matrices, but has the shape {list(weight.shape)}")
    if orthogonal_map is None:
        orthogonal_map = (
            "matrix_exp" if weight.size(-2) == weight.size(-1) or weight.is_complex() else "householder"
        )
    if orthogonal_map not in (maps := _MAPS[:2] if weight.is_complex() else _MAPS):
        raise ValueError(
            f"orthogonal: the map for {weight.dtype} must be one of {maps}, not {orthogonal_map!r}"
        )
    return register_parametrization(
        module, name, _Orthogonal(weight, orthogonal_map, use_trivialization), unsafe=True
    )


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.with_lengths(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return davy.norm_except_dim(weight, 2, self.dim), weight


def _rename_older_keys(
    name: str, module: Module, state_dict: dict[str, Any], prefix: str, *rest: Any
) -> None:
    older = [f"{prefix}{name}_{part}" for part in "gv"]
    if all(key in state_dict for key in older):
        for index, key in enumerate(older):
            state_dict[f"{prefix}parametrizations.{name}.original{index}"] = state_dict.pop(key)


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Trains the length and the direction of each slice along `dim` apart. Older checkpoints load too."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.dim, self.eps, self.n_power_iterations = dim, eps, n_power_iterations
        if weight.dim() > 1:
            matrix = _norms.as_matrix(weight, dim)
            for name, vector in zip(
                ("_u", "_v"), _norms.starting_vectors(matrix, n_power_iterations, eps), strict=True
            ):
                self.register_buffer(name, vector)
            _norms.iterate(matrix, self._u, self._v, _WARM_UP, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _M:
    """Divides the weight by an estimate of its largest singular value, refined at each read in training."""
    weight = _norms.weight_of("spectral_norm", module, name)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, _norms.output_dim(module, dim), eps)
    )
