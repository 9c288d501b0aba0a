"""Numbers that depend on the sizes of an exported program's inputs, or on its data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import davy
from davy import _C, _ops
from davy._C import Tensor


def _refuse(problem: str, hint: str) -> NoReturn:
    place = davy.compiler._users_line()
    raise RuntimeError(f"{problem}{f', at {place}' if place else ''}\nhint: {hint}")


def _frozen(number: object, *_: object) -> NoReturn:
    _refuse(
        f"a plain number is needed, but {number} is symbolic",
        "use x.shape[0] for len(x), and arithmetic or tensor ops for int(), float(), range() and math; "
        "or leave this dimension out of dynamic_shapes",
    )


def _like_number(value: Tensor, number: float, tensors: Sequence[Tensor]) -> Tensor:
    """`value` in the dtype with which it takes no more part in promotion than `number` would."""
    deciding = [tensor for tensor in tensors if tensor.ndim] or tensors
    dtypes = [_ops.result_type(tensor, number) for tensor in deciding] or [_ops.result_type(number, number)]
    dtype = dtypes[0]
    for other in dtypes[1:]:
        dtype = _ops.promote_types(dtype, other)
    # Narrow floats are computed in float32, where a number keeps its digits.
    narrow = dtype in (_C.float16, _C.bfloat16) and any(tensor.ndim for tensor in tensors)
    return value.to(_C.float32 if narrow else dtype)


def _real_operator(symbol: str, function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Any:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float | SymInt | SymFloat):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        kind = _Ratio if symbol == "/" and all(isinstance(x, int | SymInt) for x in (a, b)) else SymFloat
        return kind(function(_real(a), _real(b)), f"({a}) {symbol} ({b})", (a, b))

    return apply


def _real(number: Any) -> Any:
    if isinstance(number, SymInt):
        return _C._size_as_tensor(number).to(_C.float64)
    return number._value if isinstance(number, SymFloat) else number


def _size_operator(symbol: str, function: Callable[[Any, Any], Tensor], reflected: bool = False) -> Any:
    with_reals = _real_operator(symbol, function, reflected)

    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, int | SymInt):
            return with_reals(self, other)
        a, b = (+other, self) if reflected else (self, +other)
        # What Python would refuse must not pass because the quotient was simplified.
        if symbol in ("//", "%") and not _holds(b != 0):
            raise ZeroDivisionError(f"({a}) {symbol} ({b}): the divisor is zero")
        return _C._combine_sizes(symbol, a, b)

    return apply


def _comparison(symbol: str, equal: bool, wanted: bool, swapped: bool = False) -> Any:
    def compare(self: Any, other: Any) -> Any:
        if isinstance(other, float | SymFloat):
            _frozen(self)
        if not isinstance(other, int | SymInt):
            return NotImplemented
        a, b = (+other, self) if swapped else (self, +other)
        proved = _C._compare_sizes(a, b, equal, wanted, "proof")
        if proved is not None:
            return proved
        return SymBool(
            lambda truth, by: _C._compare_sizes(a, b, equal, wanted == truth, by), f"{self} {symbol} {other}"
        )

    return compare


class SymInt(_C._Symbolic):
    """A size that is known only when an exported program runs."""

    __module__ = "davy"
    __int__ = __index__ = __float__ = _frozen

    __add__, __radd__ = (_size_operator("+", operator.add, side) for side in (False, True))
    __sub__, __rsub__ = (_size_operator("-", operator.sub, side) for side in (False, True))
    __mul__, __rmul__ = (_size_operator("*", operator.mul, side) for side in (False, True))
    __floordiv__, __rfloordiv__ = (_size_operator("//", operator.floordiv, side) for side in (False, True))
    __mod__, __rmod__ = (_size_operator("%", operator.mod, side) for side in (False, True))
    __truediv__, __rtruediv__ = (_real_operator("/", operator.truediv, side) for side in (False, True))

    __eq__, __ne__ = _comparison("==", True, True), _comparison("!=", True, False)
    __le__, __gt__ = _comparison("<=", False, True), _comparison(">", False, False)
    __ge__, __lt__ = _comparison(">=", False, True, True), _comparison("<", False, False, True)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and exponent >= 0:
            return math.prod([self] * exponent)
        return _real_operator("**", operator.pow)(self, exponent)

    __rpow__ = __rlshift__ = __rrshift__ = __or__ = __ror__ = __xor__ = __rxor__ = _frozen

    def __lshift__(self, bits: Any) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: Any) -> Any:
        return self // (1 << bits)

    def __and__(self, mask: Any) -> Any:
        is_low_bits = isinstance(mask, int) and mask >= 0 and mask & (mask + 1) == 0
        return self % (mask + 1) if is_low_bits else _frozen(self)

    __rand__ = __and__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return sym_max(self, -self)

    def __pos__(self) -> SymInt:
        return self

    __floor__ = __ceil__ = __trunc__ = __copy__ = __pos__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def _as_operand(self, tensors: Sequence[Tensor]) -> Tensor:
        return _like_number(_C._size_as_tensor(self), 0, tensors)


class SymFloat:
    """A real number that is computed from symbolic sizes, such as `n ** -0.5`. It serves as an operand."""

    __module__ = "davy"
    __int__ = __float__ = __bool__ = __round__ = __trunc__ = _frozen
    __floor__: Any = _frozen
    __ceil__: Any = _frozen
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _frozen

    __add__, __radd__ = (_real_operator("+", operator.add, side) for side in (False, True))
    __sub__, __rsub__ = (_real_operator("-", operator.sub, side) for side in (False, True))
    __mul__, __rmul__ = (_real_operator("*", operator.mul, side) for side in (False, True))
    __truediv__, __rtruediv__ = (_real_operator("/", operator.truediv, side) for side in (False, True))
    __floordiv__, __rfloordiv__ = (_real_operator("//", operator.floordiv, side) for side in (False, True))
    __mod__, __rmod__ = (_real_operator("%", operator.mod, side) for side in (False, True))
    __pow__, __rpow__ = (_real_operator("**", operator.pow, side) for side in (False, True))

    def __init__(self, value: Tensor, text: str, operands: tuple[Any, ...] = ()) -> None:
        self._value, self._text, self._operands = value, text, operands

    def __neg__(self) -> SymFloat:
        return SymFloat(-self._value, f"-({self})")

    def __repr__(self) -> str:
        return self._text

    def _as_operand(self, tensors: Sequence[Tensor]) -> Tensor:
        return _like_number(self._value, 0.0, tensors)


class _Ratio(SymFloat):
    """The quotient of two sizes, which `math.floor` and `math.ceil` turn into a size again."""

    def __floor__(self) -> Any:
        return self._operands[0] // self._operands[1]

    def __ceil__(self) -> Any:
        return (self._operands[0] - 1) // self._operands[1] + 1 if self._operands[1] > 0 else _frozen(self)


# Says whether something has the given truth, by the means that `_C._compare_sizes` names.
_Question = Callable[[bool, str], bool | None]


def _question(value: SymBool | bool) -> _Question:
    return value._is if isinstance(value, SymBool) else lambda truth, by: value == truth


class SymBool:
    """A comparison of symbolic sizes. A branch on it becomes a condition of the program."""

    __module__ = "davy"

    def __init__(self, question: _Question, text: str) -> None:
        self._is, self._text = question, text

    def __bool__(self) -> bool:
        answer = self._is(True, "example")
        if answer is None:
            _refuse(
                f"a branch on {self} cannot be exported, since that depends on a tensor's values",
                "state what holds with davy._check(...), or choose between results with davy.where()",
            )
        return answer

    def __invert__(self) -> SymBool:
        return SymBool(lambda truth, by: self._is(not truth, by), f"not ({self})")

    def _joined(self, other: object, word: str, deciding: bool) -> Any:
        """`and` if one false part decides, and `or` if one true part does."""
        if not isinstance(other, bool | SymBool):
            return NotImplemented
        parts = self._is, _question(other)

        def question(truth: bool, by: str) -> bool | None:
            if truth != deciding:
                answers = [part(truth, by) for part in parts]
                return False if False in answers else None if None in answers else True
            # Either part would do, so neither may be assumed.
            answers = []
            for part in parts:
                answers.append(part(truth, "example"))
                if answers[-1]:
                    return True
            return None if None in answers else False

        return SymBool(question, f"({self}) {word} ({other})")

    def __and__(self, other: object) -> Any:
        return self._joined(other, "and", False)

    def __or__(self, other: object) -> Any:
        return self._joined(other, "or", True)

    __rand__, __ror__ = __and__, __or__

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __repr__(self) -> str:
        return self._text

    def _as_operand(self, tensors: Sequence[Tensor]) -> bool:
        return bool(self)


def _holds(condition: SymBool | bool) -> bool:
    answer = _question(condition)(True, "assumption")
    return bool(condition) if answer is None else answer


def _extreme(plain: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return plain(float(a), float(b))
    if isinstance(a, SymInt) or isinstance(b, SymInt):
        return _C._combine_sizes(plain.__name__, a, b)
    return plain(a, b)


def sym_min(a: Any, b: Any) -> Any:
    """The smaller of two numbers, without the branch that `min` takes."""
    return _extreme(min, a, b)


def sym_max(a: Any, b: Any) -> Any:
    """The larger of two numbers, without the branch that `max` takes."""
    return _extreme(max, a, b)


def sym_not(a: Any) -> Any:
    """`not a`, without a branch."""
    return ~a if isinstance(a, SymBool) else not a


def sym_float(a: Any) -> Any:
    """`float(a)`, which stays symbolic if `a` is."""
    return a * 1.0 if isinstance(a, SymInt | SymFloat) else float(a)


def sym_int(a: Any) -> Any:
    """`int(a)`, which stays symbolic if `a` is a symbolic size."""
    return a if isinstance(a, SymInt) else int(a)


def sym_ite(b: SymBool | bool, t: Any, f: Any) -> Any:
    """`t if b else f`, for numbers of one kind. A symbolic `b` becomes a condition, as in any branch."""
    kinds = {
        {SymInt: int, SymFloat: float, _Ratio: float, SymBool: bool}.get(type(x), type(x)) for x in (t, f)
    }
    if not isinstance(b, bool | SymBool) or len(kinds) > 1:
        raise AssertionError(f"sym_ite: a bool and two numbers of one kind are needed, not {(b, t, f)}")
    return t if b else f


def sym_sqrt(a: Any) -> Any:
    """`math.sqrt(a)`, which stays symbolic if `a` is."""
    return a**0.5 if isinstance(a, SymInt | SymFloat) else math.sqrt(a)


def sym_sum(*args: Any) -> Any:
    """The sum of sizes, given one by one or as a list."""
    return sum(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
