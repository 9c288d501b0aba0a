"""Layers that pad the last one, two or three dimensions."""

from davy import Tensor
from davy.nn import functional as F
from davy.nn.modules._layer import Layer, Sizes
from davy.nn.modules.utils import _repeated

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Layer):
    _rank: int
    _mode: str
    _shown = "{padding}"

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = _repeated(2 * self._rank, padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)


class _ConstantPadNd(_PadNd):
    _shown = "padding={padding}, value={value}"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class _ZeroPadNd(_ConstantPadNd):
    _shown = _PadNd._shown

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class ConstantPad1d(_ConstantPadNd):
    """Pads one dimension with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads two dimensions with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads three dimensions with `value`."""

    _rank = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads one dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads three dimensions with zeros."""


class ReflectionPad1d(_PadNd):
    """Pads one dimension with the input's mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads two dimensions with the input's mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads three dimensions with the input's mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads one dimension with copies of the outermost elements."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads two dimensions with copies of the outermost elements."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads three dimensions with copies of the outermost elements."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads one dimension with the elements from the other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads two dimensions with the elements from the other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads three dimensions with the elements from the other end."""

    _rank, _mode = 3, "circular"
