"""Fills tensors with starting values, in place and unseen by autograd. Each function returns its tensor."""

import math
import warnings
from typing import TypeAlias, TypeVar

import davy
from davy import Tensor
from davy.nn._outdated import without_underscore

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

_T = TypeVar("_T", bound=Tensor)
_Generator: TypeAlias = "davy.Generator | None"

_LINEAR = ["linear", "sigmoid", *(f"{op}{rank}d" for op in ("conv", "conv_transpose") for rank in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
# With less of the normal's mass between the bounds, uniform proposals are accepted more often.
_LEAST_MASS_FOR_NORMAL_PROPOSALS = 0.3
# Beyond this, drawing by rejection would look like a hang.
_MOST_PROPOSALS_PER_VALUE = 10_000
# After this many times the expected number of proposals, it is rounding that rejects them all.
_PATIENCE = 100


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through a nonlinearity; `param` is leaky_relu's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"calculate_gain knows {[*_GAINS, 'leaky_relu']}, but got {nonlinearity!r}")
    if isinstance(param, bool) or not isinstance(param, int | float | None):
        raise ValueError(f"calculate_gain: the slope must be a number, but got {param!r}")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _require_dims(op: str, tensor: Tensor, *allowed: int) -> None:
    if tensor.dim() not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(
            f"{op}: the tensor must have {wanted} dimensions, but has shape {list(tensor.shape)}"
        )


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.dim() < 2:
        raise ValueError(f"fan in and fan out need 2 or more dimensions, but got shape {list(tensor.shape)}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


# Libraries replace the public functions one by one, so none of them calls another.
def _no_grad_uniform_(tensor: _T, a: float, b: float, generator: _Generator = None) -> _T:
    with davy.no_grad():
        tensor.uniform_(a, b, generator=generator)
    return tensor


def _no_grad_normal_(tensor: _T, mean: float, std: float, generator: _Generator = None) -> _T:
    with davy.no_grad():
        tensor.normal_(mean, std, generator=generator)
    return tensor


def _no_grad_fill_(tensor: _T, val: float) -> _T:
    with davy.no_grad():
        tensor.fill_(val)
    return tensor


def uniform_(tensor: _T, a: float = 0.0, b: float = 1.0, generator: _Generator = None) -> _T:
    """Uniform between `a` and `b`."""
    return _no_grad_uniform_(tensor, a, b, generator)


def normal_(tensor: _T, mean: float = 0.0, std: float = 1.0, generator: _Generator = None) -> _T:
    """Normal, with this mean and standard deviation."""
    return _no_grad_normal_(tensor, mean, std, generator)


def constant_(tensor: _T, val: float) -> _T:
    """`val` everywhere."""
    return _no_grad_fill_(tensor, val)


def ones_(tensor: _T) -> _T:
    """One everywhere."""
    return _no_grad_fill_(tensor, 1)


def zeros_(tensor: _T) -> _T:
    """Zero everywhere."""
    return _no_grad_fill_(tensor, 0)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_calculate_fan_in_and_fan_out(tensor))))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(1, _calculate_correct_fan(tensor, mode)))


def _uniform_with_std(tensor: _T, std: float, generator: _Generator) -> _T:
    return _no_grad_uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: _T, gain: float = 1.0, generator: _Generator = None) -> _T:
    """Uniform, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: _T, gain: float = 1.0, generator: _Generator = None) -> _T:
    """Normal, with the variance `gain**2 * 2 / (fan_in + fan_out)`."""
    return _no_grad_normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: _T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator = None,
) -> _T:
    """Uniform, with the variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: _T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator = None,
) -> _T:
    """Normal, with the variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return _no_grad_normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def trunc_normal_(
    tensor: _T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Generator = None,
) -> _T:
    """Normal, with values outside `[a, b]` drawn again."""
    if not (std > 0 and a <= b and math.isfinite(mean + std)):
        raise ValueError(f"trunc_normal_ needs std > 0 and a <= b, but got {mean=}, {std=}, {a=}, {b=}")
    if tensor.is_meta:
        return tensor
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(f"trunc_normal_: the mean {mean} lies far outside [{a}, {b}]", stacklevel=2)
    mass = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2
    peak = ((min(max(mean, a), b) - mean) / std) ** 2
    from_normal = mass > _LEAST_MASS_FOR_NORMAL_PROPOSALS
    proposals = (b - a) / std * math.sqrt(max(peak, 1))
    if not from_normal and proposals > _MOST_PROPOSALS_PER_VALUE:
        raise ValueError(
            f"trunc_normal_: with {mean=} and {std=}, almost no draw from [{a}, {b}] is accepted"
        )

    def propose() -> tuple[Tensor, Tensor]:
        """Candidates, and which of them to reject."""
        drawn = davy.empty_like(tensor)
        if from_normal:
            drawn.normal_(mean, std, generator=generator)
            return drawn, (drawn < a) | (drawn > b)
        drawn.uniform_(a, b, generator=generator)
        log_chance = (peak - ((drawn - mean) / std) ** 2) / 2
        return drawn, davy.empty_like(tensor).uniform_(generator=generator).log() > log_chance

    values, rejected = propose()
    rounds_left = _PATIENCE * max(4, 0 if from_normal else proposals)
    while rejected.any():
        if (rounds_left := rounds_left - 1) < 0:
            raise ValueError(
                f"trunc_normal_: with {mean=} and {std=}, no {tensor.dtype} draw from [{a}, {b}] fits"
            )
        candidates, rejected_again = propose()
        values, rejected = davy.where(rejected, candidates, values), rejected & rejected_again
    with davy.no_grad():
        tensor.copy_(values)
    return tensor


def eye_(tensor: _T) -> _T:
    """The identity matrix, cut to the tensor's shape."""
    _require_dims("eye_", tensor, 2)
    _no_grad_fill_(tensor, 0).detach().diagonal().fill_(1)
    return tensor


def dirac_(tensor: _T, groups: int = 1) -> _T:
    """The convolution weight that passes on as many channels of each group as it can."""
    _require_dims("dirac_", tensor, 3, 4, 5)
    if groups <= 0 or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {tensor.shape[0]} output channels cannot form {groups} equal groups")
    centres = _no_grad_fill_(tensor, 0).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centres.chunk(groups):
        group.diagonal().fill_(1)
    return tensor


def orthogonal_(tensor: _T, gain: float = 1, generator: _Generator = None) -> _T:
    """Random orthonormal rows or columns, times `gain`. All dimensions after the first count as one."""
    if tensor.dim() < 2:
        raise ValueError(
            f"orthogonal_: the tensor needs 2 or more dimensions, not shape {list(tensor.shape)}"
        )
    if tensor.numel() == 0:
        return tensor
    drawn = tensor.new_empty(tensor.shape).flatten(1).normal_(generator=generator)
    is_wide = drawn.shape[0] < drawn.shape[1]
    q, r = davy.linalg.qr(drawn.t() if is_wide else drawn)
    # The signs that QR picks would bias the distribution.
    q = q * r.diagonal().sign()
    with davy.no_grad():
        tensor.copy_((q.t() if is_wide else q).reshape(tensor.shape) * gain)
    return tensor


def sparse_(tensor: _T, sparsity: float, std: float = 0.01, generator: _Generator = None) -> _T:
    """Normal, with the fraction `sparsity` of each column set to zero."""
    _require_dims("sparse_", tensor, 2)
    rows = tensor.shape[0]
    _no_grad_normal_(tensor, 0.0, std, generator)
    for column in () if tensor.is_meta else tensor.detach().unbind(1):
        column[davy.randperm(rows, generator=generator)[: math.ceil(sparsity * rows)]] = 0
    return tensor


constant = without_underscore(constant_)
dirac = without_underscore(dirac_)
eye = without_underscore(eye_)
kaiming_normal = without_underscore(kaiming_normal_)
kaiming_uniform = without_underscore(kaiming_uniform_)
normal = without_underscore(normal_)
orthogonal = without_underscore(orthogonal_)
sparse = without_underscore(sparse_)
uniform = without_underscore(uniform_)
xavier_normal = without_underscore(xavier_normal_)
xavier_uniform = without_underscore(xavier_uniform_)
