"""Asserts that tensors, arrays and numbers, also inside containers, are close."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import davy
from davy import Tensor

# Relative and absolute. Other types must be equal.
_TOLERANCES = {
    davy.float16: (1e-3, 1e-5),
    davy.bfloat16: (1.6e-2, 1e-5),
    **dict.fromkeys((davy.float32, davy.complex64), (1.3e-6, 1e-5)),
    **dict.fromkeys((davy.float64, davy.complex128), (1e-7, 1e-7)),
}
_NUMBER_DTYPES = {bool: davy.bool, int: davy.int64, float: davy.float64, complex: davy.complex128}


def _is_numpy(value: object, name: str) -> bool:
    return "numpy" in sys.modules and isinstance(value, getattr(sys.modules["numpy"], name))


def _number_dtype(value: object) -> davy.dtype | None:
    value = value.item() if _is_numpy(value, "generic") else value  # type: ignore[attr-defined]
    return next((dtype for kind, dtype in _NUMBER_DTYPES.items() if isinstance(value, kind)), None)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _position(flat: int, shape: Sequence[int]) -> tuple[int, ...]:
    position: tuple[int, ...] = ()
    for size in reversed(shape):
        flat, index = divmod(flat, size)
        position = (index, *position)
    return position


@dataclasses.dataclass
class _Comparison:
    tolerances: tuple[float, float] | None
    allow_subclasses: bool
    equal_nan: bool
    attributes: list[str]

    def faults(self, actual: Any, expected: Any, path: str) -> Iterator[str]:
        """What differs, each with its place in the containers."""
        fault = None
        if _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                fault = f"the sequences have {len(actual)} and {len(expected)} items"
            for index, pair in enumerate(zip(actual, expected, strict=True) if fault is None else ()):
                yield from self.faults(*pair, f"{path}[{index}]")
        elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
            missing = [key for key in expected if key not in actual]
            if (extra := [key for key in actual if key not in expected]) or missing:
                fault = f"the mapping lacks the keys {missing}, and has the unexpected keys {extra}"
            for key in expected if fault is None else ():
                yield from self.faults(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual is None or expected is None:
            fault = None if actual is expected else f"expected {expected!r}, but got {actual!r}"
        else:
            with davy._C.DisableTorchFunctionSubclass():
                fault = self.of_tensors(*self.as_tensors(actual, expected, path))
        if fault is not None:
            yield f"assert_close: {f'at {path}, ' if path else ''}{fault}"

    def as_tensors(self, actual: Any, expected: Any, path: str) -> list[Tensor]:
        pair = actual, expected
        dtypes = [_number_dtype(value) for value in pair]
        if all(dtypes):
            return [
                davy.tensor(value, dtype=dtype, device="cpu")
                for value, dtype in zip(pair, dtypes, strict=True)
            ]
        related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
        if type(actual) is type(expected) or (related and self.allow_subclasses):
            if isinstance(actual, Tensor):
                return [value.detach() for value in pair]
            if _is_numpy(actual, "ndarray"):
                return [davy.tensor(value, device="cpu") for value in pair]
        kinds = f"{type(actual).__name__} with {type(expected).__name__}"
        raise TypeError(f"assert_close: {f'at {path}, ' if path else ''}cannot compare {kinds}")

    def of_tensors(self, actual: Tensor, expected: Tensor) -> str | None:
        for name in self.attributes:
            own, wanted = (x.stride() if name == "stride" else getattr(x, name) for x in (actual, expected))
            if own != wanted:
                return f"expected the {name} {wanted}, but got {own}"
        if actual.is_meta or expected.is_meta:
            return None
        defaults = [_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (actual, expected)]
        rtol, atol = self.tolerances or map(max, *defaults)
        close = actual == expected
        if self.equal_nan:
            close |= actual.isnan() & expected.isnan()
        if close.all():
            return None
        wide = davy.complex128 if actual.is_complex() or expected.is_complex() else davy.float64
        distance, size = (actual.to(wide) - expected.to(wide)).abs(), expected.to(wide).abs()
        # Unequal integers may round to one float, and then have a distance of 0.
        close |= distance.isfinite() & (distance > 0) & (distance <= atol + rtol * size)
        if close.all():
            return None
        lines = [f"{int((~close).sum())} of {close.numel()} elements are not close"]
        for kind, errors, allowed in ("absolute", distance, atol), ("relative", distance / size, rtol):
            at = _position(int(errors.masked_fill(close, -1).argmax()), close.shape)
            lines.append(
                f"the largest {kind} difference is {errors[at].item():g}, and {allowed:g} is allowed: "
                f"expected {expected[at].item()} at index {at}, but got {actual[at].item()}"
            )
        return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises `AssertionError` unless `|actual - expected| <= atol + rtol * |expected|` throughout.

    The tolerances follow the dtype unless both are given. `msg` replaces the message, or rewrites it.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"assert_close: give both rtol and atol or neither, not {rtol} and {atol}")
    checked = {"shape": True, "layout": check_layout, "stride": check_stride, "device": check_device}
    attributes = [name for name, wanted in (checked | {"dtype": check_dtype}).items() if wanted]
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    for fault in _Comparison(tolerances, allow_subclasses, equal_nan, attributes).faults(
        actual, expected, ""
    ):
        raise AssertionError(msg(fault) if callable(msg) else fault if msg is None else msg)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """An older and looser `assert_close`, which takes anything that `as_tensor` does."""
    __tracebackhide__ = True
    actual = davy.as_tensor(actual)
    expected = expected if isinstance(expected, Tensor) else davy.as_tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        loose = {davy.float16: (1e-3, 1e-3), davy.float32: (1e-4, 1e-5), davy.float64: (1e-5, 1e-8)}
        rtol, atol = map(max, *(loose.get(x.dtype, (0.0, 0.0)) for x in (actual, expected)))
    assert_close(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None
    )
