"""Tensors as text."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import davy
from davy import Tensor


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()
_MOST_EDGES = 1 << 22


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print.

    One with more than `threshold` elements shows only `edgeitems` at each end of each dimension.
    `profile` ("default", "short" or "full") sets all options before the others apply. `sci_mode`
    forces or forbids exponents; each call without it leaves that to the values again.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, but got {profile!r}")
    counts = {"precision": precision, "edgeitems": edgeitems}
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and count >= 0):
            raise ValueError(f"set_printoptions: {name} must be a whole number, 0 or more, but got {count!r}")
    given = counts | {"threshold": threshold, "linewidth": linewidth}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


class _Column:
    """Writes real numbers in one notation and width, chosen to suit all of `values`."""

    def __init__(self, values: list[Any], floating: bool) -> None:
        self.spec = ""
        if floating:
            values = [value for value in values if value and math.isfinite(value)]
            whole = all(value.is_integer() for value in values)
            least, most = min(map(abs, values), default=1), max(map(abs, values), default=1)
            scientific = _options.sci_mode
            if scientific is None or not values:
                scientific = most / least > 1000 or most > 1e8 or least < 1e-4
            digits = _options.precision
            self.spec = f".{digits}e" if scientific else "#.0f" if whole else f".{digits}f"
        self.width = max((len(format(value, self.spec)) for value in values), default=1)

    def __call__(self, value: Any) -> str:
        return format(value, self.spec).rjust(self.width)


class _ComplexColumn:
    def __init__(self, values: list[complex]) -> None:
        self.real = _Column([value.real for value in values], floating=True)
        self.imaginary = _Column([value.imag for value in values], floating=True)
        self.width = self.real.width + self.imaginary.width + 1

    def __call__(self, value: complex) -> str:
        imaginary = self.imaginary(value.imag).lstrip()
        return f"{self.real(value.real)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"


def _edges(tensor: Tensor) -> Any:
    """The values as nested lists, with `...` for the middle of each long dimension, which is never read."""
    keep = _options.edgeitems
    if all(size <= 2 * keep for size in tensor.shape):
        return tensor.tolist()
    length = tensor.shape[0]
    shown = range(length) if length <= 2 * keep else [*range(keep), None, *range(length - keep, length)]
    return [... if index is None else _edges(tensor[index]) for index in shown]


def _numbers(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for item in nested:
            yield from _numbers(item)
    elif nested is not ...:
        yield nested


def _bracketed(nested: Any, dims: int, indent: int, column: _Column | _ComplexColumn) -> str:
    if dims == 0:
        return column(nested)
    if dims == 1:
        gap = " ..." if _options.edgeitems else "..."
        cells = [gap if value is ... else column(value) for value in nested]
        per_line = max(1, int(min((_options.linewidth - indent) / (column.width + 2), len(cells))))
        rows = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    else:
        rows = ["..." if row is ... else _bracketed(row, dims - 1, indent + 1, column) for row in nested]
    return "[" + ("," + "\n" * max(1, dims - 1) + " " * (indent + 1)).join(rows) + "]"


def _hides_values(tensor: Tensor) -> bool:
    """An expanded tensor of many dimensions can have more edges than could ever be shown."""
    if tensor.is_meta:
        return True
    edges = math.prod(min(size, 2 * _options.edgeitems) for size in tensor.shape)
    return edges > _MOST_EDGES and tensor.numel() > _options.threshold


def _values(tensor: Tensor, indent: int) -> str:
    if _hides_values(tensor):
        return "..."
    if tensor.numel() == 0:
        return "[]"
    plain = tensor.detach() if tensor.is_cpu else tensor.detach().cpu()
    nested = _edges(plain) if tensor.numel() > _options.threshold else plain.tolist()
    numbers = list(_numbers(nested))
    column = _ComplexColumn(numbers) if tensor.is_complex() else _Column(numbers, tensor.is_floating_point())
    return _bracketed(nested, tensor.dim(), indent, column)


def _notes(tensor: Tensor) -> Iterator[str]:
    """What the values alone do not tell."""
    if tensor.device.type != davy.get_default_device().type or tensor.device.index is not None:
        yield f"device='{tensor.device}'"
    if _hides_values(tensor) or (_options.edgeitems == 0 if tensor.numel() else tensor.dim() != 1):
        yield f"size={tuple(tensor.shape)}"
    evident = [davy.get_default_dtype()]
    if tensor.numel() and not tensor.is_meta:
        evident += [davy.int64, davy.bool, davy.complex128 if evident == [davy.float64] else davy.complex64]
    if tensor.dtype not in evident:
        yield f"dtype={tensor.dtype}"
    if (node := tensor.grad_fn) is not None:
        yield f"grad_fn=<{node.name().rpartition('::')[2]}>"
    elif tensor.requires_grad:
        yield "requires_grad=True"


def format_tensor(tensor: Tensor) -> str:
    """The text of `repr(tensor)`."""
    plain = type(tensor) in (Tensor, davy.nn.Parameter)
    text = "tensor(" if plain else f"{type(tensor).__name__}("
    indent = len(text)
    if davy.compiler.is_exporting():
        return f"{text}..., size={tuple(tensor.shape)}, dtype={tensor.dtype})"
    text += _values(tensor, indent)
    used = len(text.rpartition("\n")[2]) + 2
    for note in _notes(tensor):
        if used + len(note) + 2 > _options.linewidth:
            text, used = f"{text},\n{' ' * indent}{note}", indent + len(note)
        else:
            text, used = f"{text}, {note}", used + len(note) + 2
    return f"Parameter({text}))" if not plain and isinstance(tensor, davy.nn.Parameter) else f"{text})"
