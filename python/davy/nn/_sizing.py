"""The functions whose sizes and factors may be one number or one for each axis."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

from davy import _C, Tensor
from davy.nn._overridable import overridable

__all__ = [
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "interpolate",
    "upsample",
    "upsample_bilinear",
    "upsample_nearest",
]

_Sizes: TypeAlias = int | Sequence[int]
_Factors: TypeAlias = float | Sequence[float]


def _per_axis(value: Any, rank: int) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value] * rank


@overridable
def interpolate(
    input: Tensor,
    size: _Sizes | None = None,
    scale_factor: _Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after the channels to `size`, or by `scale_factor`.

    The modes are nearest, nearest-exact, linear, bilinear, trilinear, bicubic, lanczos, area and inter-area.
    """
    rank = Tensor.dim(input) - 2
    sizes, factors = _per_axis(size, rank), _per_axis(scale_factor, rank)
    return _C.interpolate(
        input, sizes, factors, mode, align_corners, bool(recompute_scale_factor), bool(antialias)
    )


def _warn_outdated(name: str) -> None:
    warnings.warn(f"{name} is outdated; use nn.functional.interpolate", stacklevel=3)


def upsample(
    input: Tensor,
    size: _Sizes | None = None,
    scale_factor: _Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The former name of `interpolate`."""
    _warn_outdated("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: _Sizes | None = None, scale_factor: _Factors | None = None
) -> Tensor:
    """The former name of `interpolate` in the mode "nearest"."""
    _warn_outdated("upsample_nearest")
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: _Sizes | None = None, scale_factor: _Factors | None = None
) -> Tensor:
    """The former name of `interpolate` in the mode "bilinear", with aligned corners."""
    _warn_outdated("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", True)


def _fractional_max_pool(rank: int, always_indexed: bool) -> Any:
    @overridable
    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        output_size: _Sizes | None = None,
        output_ratio: _Factors | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The maxima of windows at randomly uneven steps and, if asked, their indices in their planes."""
        sizes, ratios = _per_axis(output_size, rank), _per_axis(output_ratio, rank)
        pair = _C.fractional_max_pool(input, rank, kernel_size, sizes, ratios, _random_samples)
        return pair if return_indices or always_indexed else pair[0]

    pool.__name__ = pool.__qualname__ = f"fractional_max_pool{rank}d" + "_with_indices" * always_indexed
    return pool


fractional_max_pool2d = _fractional_max_pool(2, always_indexed=False)
fractional_max_pool3d = _fractional_max_pool(3, always_indexed=False)
fractional_max_pool2d_with_indices = _fractional_max_pool(2, always_indexed=True)
fractional_max_pool3d_with_indices = _fractional_max_pool(3, always_indexed=True)
