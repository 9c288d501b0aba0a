"""Convolutions and their transposes."""

from collections.abc import Sequence
from typing import Any

from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules._layer import (
    Device,
    DType,
    Layer,
    Sizes,
    add_parameters,
    defer_parameters,
    materialize,
    reset_by_fan_in,
)
from davy.nn.modules.lazy import LazyModuleMixin
from davy.nn.modules.utils import _repeated

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Layer):
    _shown = "{in_channels}, {out_channels}, kernel_size={kernel_size}, stride={stride}"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: Any,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        if problem := self._broken_rule():
            raise ValueError(f"{type(self).__name__}: {problem}")
        self._reversed_padding_repeated_twice = self._padding_by_side()
        shape = self._weight_shape(in_channels)
        add_parameters(self, device, dtype, weight=shape, bias=[out_channels] if bias else None)
        self.reset_parameters()

    def _weight_shape(self, in_channels: int) -> list[int]:
        whole, grouped = (
            (in_channels, self.out_channels) if self.transposed else (self.out_channels, in_channels)
        )
        return [whole, grouped // self.groups, *self.kernel_size]

    def _broken_rule(self) -> str | None:
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            channels = f"in_channels {self.in_channels} and out_channels {self.out_channels}"
            return f"groups must be a positive divisor of {channels}, but got {self.groups}"
        if self.padding_mode not in (modes := _PADDING_MODES[:1] if self.transposed else _PADDING_MODES):
            return f"padding_mode must be one of {list(modes)}, but got {self.padding_mode!r}"
        if isinstance(self.padding, str) and (self.transposed or self.padding not in ("same", "valid")):
            words = "" if self.transposed else ", 'same' or 'valid'"
            return f"padding must be sizes{words}, but got {self.padding!r}"
        if self.padding == "same" and set(self.stride) != {1}:
            return f"padding='same' needs a stride of 1, but got {self.stride}"
        return None

    def _padding_by_side(self) -> Sequence[int]:
        """The padding as `F.pad` takes it."""
        if not isinstance(self.padding, str):
            return tuple(size for size in reversed(self.padding) for _ in range(2))
        sides: list[int] = []
        for size, dilation in zip(self.kernel_size, self.dilation, strict=False):
            total = dilation * (size - 1) if self.padding == "same" else 0
            sides[:0] = total // 2, total - total // 2
        return sides

    @property
    def _shown_unless(self) -> tuple[tuple[str, Any], ...]:  # type: ignore[override]
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        usual = dict(
            padding=zeros, dilation=ones, output_padding=zeros, groups=1, bias=True, padding_mode="zeros"
        )
        return tuple(usual.items())

    def reset_parameters(self) -> None:
        reset_by_fan_in(self.weight, self.bias)


class _Conv(_ConvNd):
    _rank: int
    _op: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        kernel, steps, gaps, zeros = (
            _repeated(self._rank, size) for size in (kernel_size, stride, dilation, 0)
        )
        border = padding if isinstance(padding, str) else _repeated(self._rank, padding)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            border,
            gaps,
            False,
            zeros,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        return getattr(F, self._op)(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _rank: int
    _op: str

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        sizes = (kernel_size, stride, dilation, output_padding)
        kernel, steps, gaps, extra = (_repeated(self._rank, size) for size in sizes)
        border = padding if isinstance(padding, str) else _repeated(self._rank, padding)
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            steps,
            border,
            gaps,
            True,
            extra,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _padding_to_reach(self, output_size: Sequence[int], input: Tensor) -> list[int]:
        name, rank = type(self).__name__, self._rank
        if len(output_size) not in (rank, input.dim()):
            raise ValueError(
                f"{name}: output_size needs {rank} or {input.dim()} sizes, but got {output_size}"
            )
        extra = []
        for dim in range(-rank, 0):
            window = self.dilation[dim] * (self.kernel_size[dim] - 1) + 1
            least = (input.shape[dim] - 1) * self.stride[dim] + window - 2 * self.padding[dim]
            if not least <= output_size[dim] < least + self.stride[dim]:
                reach = f"{least} to {least + self.stride[dim] - 1}"
                raise ValueError(f"{name}: dimension {dim} can come out as {reach}, not {output_size[dim]}")
            extra.append(output_size[dim] - least)
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride maps several sizes to one; `output_size` says which of them to restore."""
        extra = self.output_padding if output_size is None else self._padding_to_reach(output_size, input)
        op = getattr(F, self._op)
        return op(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class Conv1d(_Conv):
    """A convolution along one dimension."""

    _rank, _op = 1, "conv1d"


class Conv2d(_Conv):
    """A convolution along two dimensions."""

    _rank, _op = 2, "conv2d"


class Conv3d(_Conv):
    """A convolution along three dimensions."""

    _rank, _op = 3, "conv3d"


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of a convolution along one dimension."""

    _rank, _op = 1, "conv_transpose1d"


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of a convolution along two dimensions."""

    _rank, _op = 2, "conv_transpose2d"


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of a convolution along three dimensions."""

    _rank, _op = 3, "conv_transpose3d"


class _LazyConvXdMixin(LazyModuleMixin):
    def reset_parameters(self: Any) -> None:
        if not self.has_uninitialized_params():
            reset_by_fan_in(self.weight, self.bias)

    def initialize_parameters(self: Any, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name, rank = type(self).__name__, len(self.kernel_size)
        if input.dim() not in (rank + 1, rank + 2):
            raise RuntimeError(
                f"{name}: expected {rank + 1}D or {rank + 2}D input, but got shape {list(input.shape)}"
            )
        if (channels := input.size(-rank - 1)) % self.groups:
            raise ValueError(f"{name}: {channels} channels cannot form {self.groups} equal groups")
        materialize(self, weight=self._weight_shape(channels), bias=[self.out_channels])
        self.in_channels = self.weight.size(0) if self.transposed else self.weight.size(1) * self.groups


class _LazyConv(_LazyConvXdMixin, _Conv):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(0, out_channels, kernel_size, stride, padding, dilation, groups, False, padding_mode)
        defer_parameters(self, device, dtype, weight=True, bias=bias)


class _LazyConvTranspose(_LazyConvXdMixin, _ConvTransposeNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        window = kernel_size, stride, padding, output_padding
        super().__init__(0, out_channels, *window, groups, False, dilation, padding_mode)
        defer_parameters(self, device, dtype, weight=True, bias=bias)


class LazyConv1d(_LazyConv, Conv1d):
    """A `Conv1d` that takes its number of channels from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A `Conv2d` that takes its number of channels from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A `Conv3d` that takes its number of channels from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    """A `ConvTranspose1d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    """A `ConvTranspose2d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    """A `ConvTranspose3d` that takes its number of channels from its first input."""

    cls_to_become = ConvTranspose3d
