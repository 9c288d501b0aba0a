"""Descriptions of arguments, which are cheap to spoil and to print, and the objects that they stand for."""

import functools
import math
from typing import NamedTuple

import numpy as np
from arrays import DTYPES

import davy

LARGEST = 2**63 - 1
# No tensor of this many elements fits under the workers' cap on memory.
VAST = 2**31 - 1
MOST_STORED = 2**19

LAYOUTS = ["reversed", "channels_last", "gaps", "shifted", "expanded", "overlapping", "vast_strides"]
FOREIGN = ["buffer", "read_only"]
MEMORIES = [*FOREIGN, "shrunk", "inference"]
FILLS = [
    *[("among", (value,)) for value in (0, 1, -1, math.nan, math.inf, LARGEST, -LARGEST - 1)],
    ("among", (math.nan, math.inf, -math.inf, 0, -0.0, 1, 3e38, -1e308, 1e-45, 5e-324)),
    ("among", (0, 1, 2, VAST, 2**32, 2**62, LARGEST, -VAST - 1, -LARGEST - 1)),
    ("among", (0, 1)),
    ("between", -5, 6),
    ("between", -60, 60),
    ("between", 0, 3),
    *[("one", value) for value in (math.nan, math.inf, -1, 4, 5, -5, 2**32, LARGEST, -LARGEST - 1)],
    ("rising",),
    ("falling",),
]

_UNIFORM = np.random.default_rng(0).random(4099)


class Array(NamedTuple):
    """A tensor. One with more than `MOST_STORED` elements is a single element, expanded."""

    shape: tuple
    dtype: str = "float32"
    fill: tuple = ("between", 0.1, 0.9)
    layout: str = "contiguous"
    # Also "meta", one of `MEMORIES`, "same" for one object, or "shared" for views of one storage.
    memory: str = "own"
    learns: bool = True

    def __repr__(self):
        given = {name: value for name, value in self._asdict().items() if name != "shape"}
        unusual = [f"{k}={v!r:.45}" for k, v in given.items() if v != self._field_defaults[k]]
        return f"Array({', '.join([str(list(self.shape)), *unusual])})"

    @property
    def numel(self):
        return math.prod(self.shape)

    @property
    def span(self):
        """The number of elements if no size were 0."""
        return math.prod(size or 1 for size in self.shape)


class Source(NamedTuple):
    """Any other object, as the expression that makes it."""

    text: str

    def __repr__(self):
        return self.text


def nested(depth, leaf=1.0):
    return functools.reduce(lambda inner, _: [inner], range(depth), leaf)


def doubled(depth, leaf):
    """Lists of 2**depth leaves, in little memory."""
    return functools.reduce(lambda inner, _: [inner, inner], range(depth), leaf)


def containing_itself():
    items = []
    items.append(items)
    return items


class Liar:
    """A sequence whose length is untrue."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return [1, 2][index]


@functools.cache
def _compiled(text):
    return compile(text, "<argument>", "eval")


def evaluate(source):
    return eval(_compiled(source.text))


def _numbers(fill, shape, whole):
    count = math.prod(shape)
    uniform = _UNIFORM[:count] if count <= len(_UNIFORM) else np.resize(_UNIFORM, count)

    def exact(numbers):
        if not whole:
            return np.array(numbers, "float64")
        return np.array([int(x) if -LARGEST - 1 <= x <= LARGEST else LARGEST for x in numbers], "int64")

    match fill:
        case "between", low, high:
            numbers = low + uniform * (high - low)
        case "among", choices:
            numbers = exact(choices)[(uniform * len(choices)).astype(int)]
        case "listed", listed:
            numbers = np.resize(exact(listed), count)
        case "one", value:
            numbers = (uniform * 2).astype("int64") if whole else uniform.copy()
            numbers[count // 2 :][:1] = exact([value])
        case ("definite",) if len(shape) > 1 and shape[-1] == shape[-2]:
            matrices = uniform.reshape(shape)
            numbers = matrices + matrices.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1])
        case _:
            numbers = np.arange(count)[:: -1 if fill == ("falling",) else 1]
    return numbers.reshape(-1)


def _geometry(array):
    """Strides and an offset."""
    shape, layout, rank = array.shape, array.layout, len(array.shape)
    if array.numel > MOST_STORED:
        return (0,) * rank, 0
    order = range(rank)[::-1] if layout == "reversed" else range(rank)
    if layout == "channels_last" and rank > 2:
        order = [0, *range(2, rank), 1]
    strides, step = [0] * rank, 2 if layout == "gaps" and array.numel else 1
    for dim in reversed(order):
        strides[dim], step = step, step * max(shape[dim], 1)
    if layout == "expanded" and rank:
        strides[array.span % rank] = 0
    elif layout == "overlapping":
        strides = [1] * rank
    elif layout == "vast_strides":
        strides = [LARGEST if size <= 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return tuple(strides), int(layout in ("gaps", "shifted"))


@functools.lru_cache(4096)
def _original(array):
    """A tensor over the whole storage, which no call is given; its bytes; and the geometry to view."""
    strides, offset = _geometry(array)
    shape = () if not 0 < array.numel <= MOST_STORED else array.shape
    whole = "int" in array.dtype or array.dtype == "bool"
    numbers = _numbers(array.fill, shape, whole)
    if shape and (array.layout != "contiguous" or array.memory == "shared"):
        places = np.array([offset])
        for size, stride in zip(shape, strides, strict=True):
            places = (places[:, None] + np.arange(size) * stride).reshape(-1) if size > 1 else places
        spread = np.resize(numbers, 2 * len(numbers) + 1)
        spread[places] = numbers
        numbers = spread
    elif not shape:
        numbers = numbers.repeat(2 if offset or array.memory == "shared" else 1)
    if "complex" in array.dtype and array.fill != ("definite",):
        numbers = np.stack([numbers, numbers[::-1]], -1).astype("float64").view("complex128").reshape(-1)
    flat = davy.from_numpy(np.ascontiguousarray(numbers).copy()).to(getattr(davy, array.dtype), copy=True)
    if shape == array.shape and array.layout == "contiguous" and array.memory not in ("shared", *FOREIGN):
        return flat.view(shape).clone(), davy._C._storage_contents(flat), None
    return flat, davy._C._storage_contents(flat), (array.shape, strides, offset)


class Operands:
    """Makes the arguments of one call, and remembers enough to tell whether the call changed them."""

    def __init__(self, gradients, written):
        """`written` says that the first tensor will be, and so cannot be a leaf of autograd."""
        self.gradients, self.written = gradients, written
        self.leaves, self._before, self._shared = [], [], {}

    def make(self, value):
        kind = type(value)
        if kind is Array:
            return self._tensor(value)
        if kind is Source:
            return evaluate(value)
        return kind([self.make(item) for item in value]) if kind in (list, tuple) else value

    def _tensor(self, array):
        if array.memory == "same" and array in self._shared:
            return self._shared[array]
        learns = self.gradients and array.learns and array.dtype in DTYPES[6:]
        contents = None
        if array.memory == "meta":
            strides = _geometry(array)[0] if array.numel <= MOST_STORED else None
            options = {"dtype": getattr(davy, array.dtype), "device": "meta"}
            tensor = davy.empty(array.shape, **options)
            tensor = tensor if strides is None else davy.empty_strided(array.shape, strides, **options)
        else:
            flat, contents, geometry = _original(array)
            flat, contents = self._storage(array, flat, contents)
            if learns and self.written and not self._before and array.memory != "inference":
                self.leaves.append(flat.detach().requires_grad_())
                tensor, learns = self.leaves[-1].clone(), False
                tensor = tensor.as_strided(*geometry) if geometry else tensor
            else:
                tensor = flat.as_strided(*geometry).detach() if geometry else flat
            if array.memory == "shrunk":
                tensor.untyped_storage().resize_(1)
                contents = contents[:1]
        if learns and array.memory != "inference":
            self.leaves.append(tensor.requires_grad_())
        self._before.append((tensor, array.shape, contents))
        self._shared[array] = tensor
        return tensor

    def _storage(self, array, flat, contents):
        if array.memory == "shared":
            return self._shared.setdefault((array.dtype, len(contents)), (flat.clone(), contents))
        if array.memory in FOREIGN:
            buffer = bytearray(contents) if array.memory == "buffer" else bytes(bytearray(contents))
            return davy.frombuffer(buffer, dtype=flat.dtype), contents
        if array.memory == "inference":
            with davy.inference_mode():
                return flat.clone(), contents
        return flat.clone(), contents

    def are_unchanged(self):
        return all(
            tensor.shape == shape and (contents is None or davy._C._storage_contents(tensor) == contents)
            for tensor, shape, contents in self._before
        )
