"""What the sweep calls: the table of ops, the Python functions that take tensors, and `by_hand`."""

import inspect
import itertools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import samples

import davy
from sweep import by_hand


class Param(NamedTuple):
    name: str
    # As the table annotates it, or one of the further kinds that `spoiling.spoil` knows.
    kind: str
    valid: Any
    required: bool = True
    by_position: bool = True


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    function: Callable
    params: tuple
    # How many tensors `out=` takes.
    outs: int = 0
    # False for a series of calls, of which the first may write before a later one is refused.
    is_one_call: bool = True
    weight: float = 1


class Targets:
    def __init__(self, targets):
        self.all = list(targets)
        self.weights = list(itertools.accumulate(target.weight for target in self.all))

    def __len__(self):
        return len(self.all)


def _declared():
    for schema in davy._C._schemas():
        name, place = schema["name"], schema["place"]
        params = [
            Param(
                p,
                kind,
                samples.argument(name, p, kind, default is None),
                default is None,
                default is None and not named,
            )
            for p, kind, _, default, named in schema["params"]
        ]
        outs = schema["takes_out"] * (len(schema["fields"]) or schema["returns"].count("Tensor"))
        home = "Tensor" if place in ("method", "property") else place.removesuffix("._ops")
        # Each parameter is one more way to go wrong.
        weight = min(sum(param.kind not in ("layout", "bool") for param in params), 6) or 1
        yield Target(f"{home}.{name}", samples.function_at(place, name), tuple(params), outs, weight=weight)


KINDS_BY_ANNOTATION = {
    r"Sequence\[(\w+\.)*Tensor": "Sequence[Tensor]",
    "Callable": "function",
    "Tensor": "Tensor",
    r"int \| .*Sequence\[int": "int | Sequence[int]",
    r"Sequence\[int": "Sequence[int]",
    r"Sequence\[float": "Sequence[float]",
    "[dD]evice": "device | str",
    **{
        rf"\b{kind}\b": kind
        for kind in ("dtype", "memory_format", "Generator", "bool", "int", "float", "str")
    },
}


def _kind(parameter):
    if parameter.name == "self":
        return "Tensor"
    if parameter.annotation is parameter.empty and parameter.name == "value":
        return "Tensor | Number"
    text = f"{parameter.annotation} {parameter.name if parameter.name in ('device', 'dtype') else ''}"
    return next(
        (kind for pattern, kind in KINDS_BY_ANNOTATION.items() if re.search(pattern, text)), "anything"
    )


def _param(op, parameter):
    name, kind, required = parameter.name, _kind(parameter), parameter.default is parameter.empty
    by_position = parameter.kind != parameter.KEYWORD_ONLY
    own = (
        given[name] for pattern, given in by_hand.VALID.items() if name in given and re.fullmatch(pattern, op)
    )
    return Param(
        name, kind, next(own, samples.argument(op, name, kind, required)), required, by_position and required
    )


def _by_signature(home, name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return
    params = [_param(name, p) for p in parameters if p.kind != p.VAR_KEYWORD]
    is_told = all(p.kind != p.VAR_POSITIONAL for p in parameters)
    if is_told and any(param.kind == "Tensor" for param in params):
        yield Target(f"{home}.{name}", function, tuple(params), weight=min(len(params), 6))


def _undeclared():
    declared = {schema["name"] for schema in davy._C._schemas() if schema["place"] in ("method", "property")}
    for name, member in vars(davy.Tensor).items():
        if name in declared or re.match("_[a-z]", name) or name in by_hand.LEFT_OUT:
            continue
        if inspect.isdatadescriptor(member):
            yield Target(
                f"Tensor.{name}",
                operator.attrgetter(name),
                (Param("self", "Tensor", samples.ROWS),),
                weight=0.3,
            )
        elif callable(member):
            yield from _by_signature("Tensor", name, member)
    for module in (davy, davy.nn.functional, davy.nn.init, davy.nn.grad, davy.nn.utils.rnn, davy.masked):
        for name, function in vars(module).items():
            if inspect.isfunction(function) and name[0] != "_" and name not in by_hand.LEFT_OUT:
                yield from _by_signature(module.__name__, name, function)


KINDS_BY_TYPE = {
    **{samples.T: "Tensor", bool: "bool", int: "int", float: "Number", str: "str", tuple: "subscript"},
    **{by_hand.Source: "data", davy.dtype: "dtype"},
}


def of_defaults(name, function, is_one_call=True):
    """A function whose defaults are a valid call, and tell the kinds."""

    def kind(value):
        if isinstance(value, list):
            return "Sequence[Tensor]" if isinstance(value[0], samples.T) else "Sequence[int]"
        return "Tensor" if callable(value) else KINDS_BY_TYPE[type(value)]

    params = [
        Param(p.name, kind(p.default), p.default) for p in inspect.signature(function).parameters.values()
    ]
    weight = 40 if any(param.kind in ("subscript", "data") for param in params) else 6
    return Target(name, function, tuple(params), is_one_call=is_one_call, weight=weight)


def _written_by_hand():
    yield from (of_defaults(name, function) for name, function in by_hand.CALLS.items())
    yield from (of_defaults(name, function, is_one_call=False) for name, function in by_hand.SERIES.items())


def matching(pattern):
    every = itertools.chain(_declared(), _undeclared(), _written_by_hand())
    return Targets(target for target in every if re.search(pattern, target.name))
