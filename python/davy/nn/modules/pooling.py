"""Layers that reduce windows to their maximum or a mean, and that undo a max pooling."""

from collections.abc import Sequence
from typing import Any

from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules._layer import Layer, Sizes
from davy.nn.modules.utils import _repeated, _single

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Windowed(Layer):
    _op: str
    _shown = "kernel_size={kernel_size}, stride={stride}, padding={padding}"

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride


class _MaxPoolNd(_Windowed):
    _shown = _Windowed._shown + ", dilation={dilation}, ceil_mode={ceil_mode}"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, return_indices

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._op)(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
        )


class _AvgPoolNd(_Windowed):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return getattr(F, self._op)(input, *window, self.count_include_pad, self.divisor_override)


class _AdaptiveAvgPoolNd(Layer):
    _op: str
    _shown = "output_size={output_size}"

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._op)(input, self.output_size)


class _AdaptiveMaxPoolNd(Layer):
    _op: str
    _shown = "output_size={output_size}"

    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._op)(input, self.output_size, self.return_indices)


class AvgPool1d(_AvgPoolNd):
    """The mean of each window along one dimension."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        steps = None if stride is None else _single(stride)
        super().__init__(_single(kernel_size), steps, _single(padding), ceil_mode, count_include_pad)

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AvgPool2d(_AvgPoolNd):
    """The mean of each window along two dimensions."""

    _op = "avg_pool2d"


class AvgPool3d(_AvgPoolNd):
    """The mean of each window along three dimensions."""

    _op = "avg_pool3d"


class MaxPool1d(_MaxPoolNd):
    """The maximum of each window along one dimension."""

    _op = "max_pool1d"


class MaxPool2d(_MaxPoolNd):
    """The maximum of each window along two dimensions."""

    _op = "max_pool2d"


class MaxPool3d(_MaxPoolNd):
    """The maximum of each window along three dimensions."""

    _op = "max_pool3d"


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover one dimension."""

    _op = "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover two dimensions."""

    _op = "adaptive_avg_pool2d"


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """The means of `output_size` windows that cover three dimensions."""

    _op = "adaptive_avg_pool3d"


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover one dimension."""

    _op = "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover two dimensions."""

    _op = "adaptive_max_pool2d"


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """The maxima of `output_size` windows that cover three dimensions."""

    _op = "adaptive_max_pool3d"


class _MaxUnpoolNd(Layer):
    _rank: int
    _op: str
    _shown = _Windowed._shown

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        sizes = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = (_repeated(self._rank, size) for size in sizes)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return getattr(F, self._op)(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _LPPoolNd(Layer):
    _op: str
    _shown = "norm_type={norm_type}, kernel_size={kernel_size}, stride={stride}, ceil_mode={ceil_mode}"

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        if norm_type == 0:
            raise ValueError(f"{type(self).__name__}: norm_type cannot be zero")
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = (
            norm_type,
            kernel_size,
            stride,
            ceil_mode,
        )

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._op)(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _FractionalMaxPoolNd(Layer):
    _rank: int
    _op: str

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{name}: exactly one of output_size and output_ratio must be given")
        self.kernel_size, self.output_size, self.output_ratio = (
            None if given is None else _repeated(self._rank, given)
            for given in (kernel_size, output_size, output_ratio)
        )
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"{name}: each output_ratio must lie in (0, 1), not {output_ratio}")
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return getattr(F, self._op)(input, *sizes, self.return_indices, self._random_samples)


class MaxUnpool1d(_MaxUnpoolNd):
    """Puts maxima back at their indices along one dimension, with zeros between them."""

    _rank, _op = 1, "max_unpool1d"


class MaxUnpool2d(_MaxUnpoolNd):
    """Puts maxima back at their indices along two dimensions, with zeros between them."""

    _rank, _op = 2, "max_unpool2d"


class MaxUnpool3d(_MaxUnpoolNd):
    """Puts maxima back at their indices along three dimensions, with zeros between them."""

    _rank, _op = 3, "max_unpool3d"


class LPPool1d(_LPPoolNd):
    """The `norm_type`-th root of each window's sum of such powers, along one dimension."""

    _op = "lp_pool1d"


class LPPool2d(_LPPoolNd):
    """The `norm_type`-th root of each window's sum of such powers, along two dimensions."""

    _op = "lp_pool2d"


class LPPool3d(_LPPoolNd):
    """The `norm_type`-th root of each window's sum of such powers, along three dimensions."""

    _op = "lp_pool3d"


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Max pooling at randomly uneven steps along two dimensions."""

    _rank, _op = 2, "fractional_max_pool2d"


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Max pooling at randomly uneven steps along three dimensions."""

    _rank, _op = 3, "fractional_max_pool3d"
