"""The gradients of convolutions as functions: `conv2d_input`, `conv2d_weight` and their kin."""

from collections.abc import Callable, Sequence

import davy
from davy import Tensor
from davy.nn import functional as F

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]

_Sizes = int | Sequence[int]


def _transposed(linear: Callable[[Tensor], Tensor], size: Sequence[int], gradient: Tensor) -> Tensor:
    """The transpose of the map `linear`, which takes tensors of `size`, applied to `gradient`."""
    recorded = davy.is_grad_enabled()
    with davy.inference_mode(False), davy.enable_grad():
        origin = gradient.new_zeros(size, requires_grad=True)
        return davy.autograd.grad(linear(origin), origin, gradient, create_graph=recorded)[0]


def _gradients(rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    conv = getattr(F, f"conv{rank}d")

    def of_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's input, given that of its output."""
        return _transposed(
            lambda x: conv(x, weight, None, stride, padding, dilation, groups), input_size, grad_output
        )

    def of_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution's weight, given that of its output."""
        return _transposed(
            lambda w: conv(input, w, None, stride, padding, dilation, groups), weight_size, grad_output
        )

    of_input.__name__ = of_input.__qualname__ = f"conv{rank}d_input"
    of_weight.__name__ = of_weight.__qualname__ = f"conv{rank}d_weight"
    return of_input, of_weight


conv1d_input, conv1d_weight = _gradients(1)
conv2d_input, conv2d_weight = _gradients(2)
conv3d_input, conv3d_weight = _gradients(3)
