"""Tensors past 2^31 and 2^32 elements that take no memory, and programs that treat each row by itself."""

import math
import mmap
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from oracle import values

import davy

MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


def blank(dtype, *shape, scanned=True):
    """Zeros whose pages cost nothing until they are written. Huge pages make it quick to read them all."""
    dtype = getattr(davy, dtype)
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    if sys.platform == "linux":
        pages.madvise(mmap.MADV_HUGEPAGE if scanned else mmap.MADV_NOHUGEPAGE)
    return davy.frombuffer(pages, dtype=dtype).view(shape)


def filled(lib, dtype, *shape, seed=0):
    array = values(*shape, dtype="float32" if dtype == "bfloat16" else dtype, seed=seed)
    return lib.from_numpy(array).to(getattr(lib, dtype))


class Rows(NamedTuple):
    """`program(lib, x, *weights)` gives a row, or a tuple of them, for each row of `x`."""

    program: Callable
    dtype: str
    row: tuple
    # The dense run's largest tensor has just over 2^power elements, and `size` for each row if it is not `x`.
    power: int
    weights: tuple = ()
    gradients: bool = False
    size: int | None = None

    def run(self, lib, x, incoming):
        """The results that have rows, and the weights' gradients. `incoming(y)` gives the gradient of `y`."""
        weights = [filled(lib, self.dtype, *shape, seed=1) / 8 for shape in self.weights]
        inputs = [operand.requires_grad_(self.gradients) for operand in (x, *weights)]
        y = self.program(lib, *inputs)
        if not self.gradients:
            return list(y) if isinstance(y, tuple) else [y], []
        if y.numel() > 2**31:
            # There is no room for both this and the gradient, which does not read it.
            y.untyped_storage().resize_(0)
        by_x, *by_weights = lib.autograd.grad(y, inputs, incoming(y))
        return [by_x], by_weights

    def expected(self, rows):
        x = filled(torch, self.dtype, rows, *self.row)
        return self.run(torch, x, lambda y: filled(torch, self.dtype, *y.shape, seed=2))


def compiled(function):
    return lambda lib, *inputs: (davy.compile(function) if lib is davy else function)(*inputs)


def functional(name, *args, **kwargs):
    return lambda lib, *inputs: getattr(lib.nn.functional, name)(*inputs, *args, **kwargs)


def channels_last(program):
    return lambda lib, x, *weights: program(lib, x.permute(0, 3, 1, 2), *weights)


def shuffled(lib, x):
    return lib.from_numpy(np.random.default_rng(0).permutation(x.size(-1)))


def cross_entropy(lib, x):
    return lib.nn.functional.cross_entropy(x, lib.full((len(x),), 7), reduction="none")


def batch_norm(lib, x, weight, bias):
    return lib.nn.functional.batch_norm(x, lib.full((8,), 0.5), lib.full((8,), 2.0), weight, bias)


def layer_norm(lib, x, weight, bias):
    return lib.nn.functional.layer_norm(x, (1000,), weight, bias)


def grid_sample(lib, x):
    grid = filled(lib, "float32", 1, 5, 5, 2).expand(len(x), -1, -1, -1)
    return lib.nn.functional.grid_sample(x, grid, align_corners=False)


def attend(lib, keys, query, value):
    query, value = (operand.expand(len(keys), 1, -1, -1) for operand in (query, value))
    return lib.nn.functional.scaled_dot_product_attention(query, keys, value)


def lstm(lib, x):
    lib.manual_seed(0)
    with lib.no_grad():
        return lib.nn.LSTM(x.size(-1), 16, batch_first=True)(x)[0]


def solve(lib, x, column):
    return lib.linalg.solve_triangular(x, column, upper=False, unitriangular=True)


BYTES, HALVES, FLOATS = "uint8", "bfloat16", "float32"
IMAGE, PIXELS = (4, 62, 62), (30, 30, 16)

PROGRAMS = {
    "elementwise": Rows(lambda lib, x: x + 3, BYTES, (1001,), 32),
    "elementwise in place": Rows(lambda lib, x: x.mul_(3), BYTES, (1001,), 32),
    "broadcast": Rows(lambda lib, x, row: x * row, HALVES, (1001,), 32, [(1001,)]),
    "strided operands": Rows(lambda lib, x: x[:, 1:] > x[:, :-1], FLOATS, (1001,), 32, size=1000),
    "where": Rows(lambda lib, x: x.masked_fill(x > 4, 77), BYTES, (1001,), 32),
    "conversion": Rows(lambda lib, x: x.half(), FLOATS, (1001,), 32),
    "transpose": Rows(lambda lib, x: x.mT.contiguous(), BYTES, (70, 130), 32),
    "transpose of floats": Rows(lambda lib, x: x.T.contiguous().T, FLOATS, (1001,), 31),
    "short rows": Rows(lambda lib, x: x.mT.contiguous(), BYTES, (3, 500), 32),
    "cat": Rows(lambda lib, x: lib.cat([x[:, 300:], x[:, :300]], 1), BYTES, (5001,), 32),
    "pad": Rows(functional("pad", (2, 3), mode="reflect"), BYTES, (2, 1001), 32),
    "triangle": Rows(lambda lib, x: x.tril(3), BYTES, (40, 300), 32),
    "sum": Rows(lambda lib, x: (x.sum(1), x.sum(2)), FLOATS, (70, 130), 32),
    "arg-reduction": Rows(lambda lib, x: (*x.max(1), *x.min(2)), FLOATS, (70, 130), 32),
    "variance": Rows(lambda lib, x: x.var(1), FLOATS, (1001,), 32),
    "amax gradient": Rows(lambda lib, x: x.amax(1), FLOATS, (1001,), 31, gradients=True),
    "scan of columns": Rows(lambda lib, x: x.cumsum(1), FLOATS, (7, 300), 31),
    "topk": Rows(lambda lib, x: tuple(x.topk(2)), FLOATS, (5001,), 32),
    "index_select": Rows(lambda lib, x: x[:, shuffled(lib, x[..., 0])], BYTES, (9, 500), 32),
    "gather": Rows(lambda lib, x: x.gather(1, shuffled(lib, x).expand_as(x)), BYTES, (1001,), 32),
    "scatter": Rows(lambda lib, x: x.scatter_add(1, shuffled(lib, x).expand_as(x), x), BYTES, (1001,), 32),
    "linear": Rows(functional("linear"), FLOATS, (500,), 32, [(8, 500), (8,)]),
    "linear gradients": Rows(functional("linear"), FLOATS, (500,), 31, [(8, 500)], gradients=True),
    "batched product": Rows(lambda lib, x: x[:, :2] @ x, FLOATS, (64, 64), 32),
    "convolution": Rows(functional("conv2d", stride=4), FLOATS, IMAGE, 32, [(2, 4, 3, 3), (2,)]),
    "convolution gradients": Rows(functional("conv2d", stride=4), FLOATS, IMAGE, 31, [(8, 4, 2, 2)], True),
    "convolution output": Rows(functional("conv1d"), FLOATS, (1, 1002), 31, [(16, 1, 3)], size=16_000),
    "depthwise": Rows(
        channels_last(functional("conv2d", stride=3, groups=16)), FLOATS, PIXELS, 32, [(16, 1, 3, 3)]
    ),
    "max pooling": Rows(functional("max_pool2d", 2, 6, return_indices=True), FLOATS, IMAGE, 32),
    "max pooling gradient": Rows(functional("max_pool2d", 2, 6), FLOATS, IMAGE, 31, gradients=True),
    "average pooling": Rows(channels_last(functional("avg_pool2d", 5)), FLOATS, PIXELS, 32),
    "resampling": Rows(functional("interpolate", (9, 9), mode="bilinear"), FLOATS, IMAGE, 32),
    "grid sampling": Rows(grid_sample, FLOATS, IMAGE, 32),
    "unfold": Rows(functional("unfold", 2, stride=8), FLOATS, IMAGE, 32),
    "layer norm": Rows(layer_norm, FLOATS, (1000,), 31, [(1000,)] * 2),
    "layer norm gradients": Rows(layer_norm, FLOATS, (1000,), 31, [(1000,)] * 2, gradients=True),
    "batch norm": Rows(batch_norm, FLOATS, (8, 500), 31, [(8,)] * 2),
    "softmax": Rows(lambda lib, x: x.softmax(1), FLOATS, (1001,), 31),
    "softmax of columns": Rows(lambda lib, x: x.log_softmax(1), FLOATS, (7, 300), 31),
    "cross-entropy": Rows(cross_entropy, FLOATS, (1001,), 32),
    "cross-entropy gradient": Rows(cross_entropy, FLOATS, (1001,), 31, gradients=True),
    "attention": Rows(attend, FLOATS, (1, 128, 256), 32, [(8, 256), (128, 4)]),
    "attention of one query": Rows(attend, FLOATS, (1, 128, 256), 32, [(1, 256), (128, 4)]),
    "attention gradients": Rows(attend, FLOATS, (1, 128, 256), 31, [(2, 256), (128, 4)], gradients=True),
    # The largest tensor is what the steps keep for their gradients.
    "recurrent": Rows(lstm, FLOATS, (32, 2), 31, size=32 * 6 * 16),
    "fft": Rows(lambda lib, x: lib.fft.rfft(x), FLOATS, (1024,), 31),
    # It works on a copy in float64, which at this size passes 2^33 bytes.
    "linalg": Rows(solve, FLOATS, (16, 16), 30, [(16, 1)]),
    "fused chain": Rows(compiled(lambda x: (x * 2 + 1).relu() > 2), FLOATS, (1001,), 32),
    "fused reduction": Rows(compiled(lambda x: (x * 2 + 1).relu().sum(1)), FLOATS, (1001,), 31),
}
