"""The base class of transforms, and the transforms that are made of others."""

from __future__ import annotations

import copy
import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import davy
from davy import Tensor
from davy.distributions import constraints
from davy.distributions._common import Shape
from davy.distributions.constraints import Constraint
from davy.distributions.utils import _sum_rightmost


def widened(constraint: Constraint, event_dim: int) -> Constraint:
    """The constraint over events of at least `event_dim` dimensions."""
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b or bool((a == b).all())
    return bool(a == b)


class Transform:
    """A map with a known Jacobian. With `cache_size=1` it remembers its last input and output.

    A subclass sets `domain` and `codomain`, and defines `_call`, `_inverse` and `log_abs_det_jacobian`.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    # The attributes that decide equality. Without them, a transform equals only itself.
    _compared: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, cache_size: int = 0) -> None:
        self._start_cache(cache_size)
        super().__init__()

    def _start_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        self._inv: Any = None

    def __getstate__(self) -> dict[str, Any]:
        weak = isinstance(self._inv, weakref.ref)
        return {**vars(self), "_inv": None if weak else self._inv}

    def __eq__(self, other: object) -> bool:
        if self._compared is None or type(other) is not type(self):
            return self is other
        return all(_equal(getattr(self, name), getattr(other, name)) for name in self._compared)

    def __hash__(self) -> int:
        return object.__hash__(self) if self._compared is None else hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @property
    def event_dim(self) -> int:
        """The number of dimensions of an event, if the map keeps it."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} changes event_dim: read it from domain or codomain")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        inverse = None if self._inv is None else self._inv()
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)
        return inverse

    def _inverted(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 where a map of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with this size of cache."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        new._start_cache(cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        pair = self._cached_x_y
        if x is not pair[0]:
            pair = self._cached_x_y = x, self._call(x)
        return pair[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        pair = self._cached_x_y
        if y is not pair[1]:
            pair = self._cached_x_y = self._inverse(y), y
        return pair[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |det dy/dx|` for each event, given an input and its output."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The output's shape for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The input's shape for an output of this shape."""
        return shape


class _InverseTransform(Transform):
    """Runs a transform backwards, through its cache."""

    _compared = ("_inv",)
    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    bijective = property(lambda self: self._inv.bijective)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    @property
    def sign(self) -> Any:
        return self._inv.sign

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"


def _cached(parts: Iterable[Transform], cache_size: int) -> list[Transform]:
    parts = list(parts)
    if not all(isinstance(part, Transform) for part in parts):
        raise AssertionError(f"every part must be a Transform, but got {parts}")
    return [part.with_cache(cache_size) for part in parts] if cache_size else parts


class ComposeTransform(Transform):
    """Applies `parts` one after the other."""

    _compared = ("parts",)
    bijective = property(lambda self: all(part.bijective for part in self.parts))

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)

    def _event_dims(self) -> list[int]:
        """The least dimensions of an event before each part, and after the last, that suit all parts."""
        growth = [0, *itertools.accumulate(t.codomain.event_dim - t.domain.event_dim for t in self.parts)]
        first = max((t.domain.event_dim - g for t, g in zip(self.parts, growth, strict=False)), default=0)
        return [first + grown for grown in growth]

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> Constraint:
        return widened(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> Constraint:
        return widened(self.parts[-1].codomain, self._event_dims()[-1]) if self.parts else constraints.real

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for index, (part, dims) in enumerate(zip(self.parts, self._event_dims(), strict=False), 1):
            after = y if index == len(self.parts) else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, after), dims - part.domain.event_dim))
            x = after
        return sum(terms[1:], terms[0]) if terms else davy.zeros_like(x)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Takes more dimensions as one event, so the log-determinant is summed over them."""

    _compared = ("base_transform", "reinterpreted_batch_ndims")
    bijective = property(lambda self: self.base_transform.bijective)

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> Constraint:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> Constraint:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        self.domain._need_event(x)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        self.codomain._need_event(y)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


class _Piecewise(Transform):
    """Cuts its input along a dimension, and gives each piece to a transform of its own."""

    bijective = property(lambda self: all(part.bijective for part in self.transforms))
    _join: Any
    _cut: Any

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _cached(tseq, cache_size), dim

    def _pieces(self, *wholes: Tensor) -> Iterable[Any]:
        for whole in wholes:
            if not -whole.dim() <= self.dim < whole.dim() or whole.shape[self.dim] != self._size:
                raise AssertionError(
                    f"{type(self).__name__}: needs size {self._size} in dimension {self.dim}, "
                    f"but got shape {list(whole.shape)}"
                )
        return zip(self.transforms, *map(self._cut, wholes), strict=True)

    @property
    def _size(self) -> int:
        """The size of the dimension that is cut."""
        return len(self.transforms)

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([part.inv(piece) for part, piece in self._pieces(y)], self.dim)


class CatTransform(_Piecewise):
    """A transform for each stretch of `lengths` along a dimension."""

    _join = staticmethod(davy.cat)

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Shape | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(
                f"CatTransform: got {len(self.transforms)} parts, but lengths {self.lengths}"
            )

    @constraints.dependent_property
    def domain(self) -> Constraint:
        return constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths)

    @constraints.dependent_property
    def codomain(self) -> Constraint:
        return constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)

    @property
    def _size(self) -> int:
        return sum(self.lengths)

    length = _size

    def _cut(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(before, after), self.event_dim - part.event_dim)
            for part, before, after in self._pieces(x, y)
        ]
        dim = self.dim % x.dim()
        return davy.cat(terms, dim) if dim < x.dim() - self.event_dim else sum(terms[1:], terms[0])


class StackTransform(_Piecewise):
    """A transform for each index of a dimension."""

    _join = staticmethod(davy.stack)

    @constraints.dependent_property
    def domain(self) -> Constraint:
        return constraints.stack([part.domain for part in self.transforms], self.dim)

    @constraints.dependent_property
    def codomain(self) -> Constraint:
        return constraints.stack([part.codomain for part in self.transforms], self.dim)

    def _cut(self, whole: Tensor) -> Sequence[Tensor]:
        return whole.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        pieces = self._pieces(x, y)
        return davy.stack([part.log_abs_det_jacobian(a, b) for part, a, b in pieces], self.dim)
