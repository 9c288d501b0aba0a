"""Changes how the weights of convolutions lie in memory."""

from typing import TypeVar

import davy
from davy.nn.modules.conv import Conv2d, Conv3d, ConvTranspose2d, ConvTranspose3d
from davy.nn.modules.module import Module

__all__ = ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"]

_M = TypeVar("_M", bound=Module)


def _convert(module: _M, kinds: tuple[type, ...], memory_format: davy.memory_format) -> _M:
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.weight.data = layer.weight.detach().clone(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: _M, memory_format: davy.memory_format) -> _M:
    """Lays the weight of each 2-d convolution in `module` out in `memory_format`."""
    return _convert(module, (Conv2d, ConvTranspose2d), memory_format)


def convert_conv3d_weight_memory_format(module: _M, memory_format: davy.memory_format) -> _M:
    """Lays the weight of each 3-d convolution in `module` out in `memory_format`."""
    return _convert(module, (Conv3d, ConvTranspose3d), memory_format)
