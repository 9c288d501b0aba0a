"""The named tuples that ops such as `max` and `sort` return. Each is made when first needed."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

from davy import _C

__all__: list[str] = []


class _NamedResult(tuple[_C.Tensor, ...]):
    __slots__ = ()
    # Code that sees `_fields` would call the class as it calls a named tuple's.
    _names: Sequence[str] = ()

    @classmethod
    def _make(cls, items: Iterable[_C.Tensor]) -> _NamedResult:
        return cls(items)

    def __repr__(self) -> str:
        fields = ",\n".join(f"{name}={value!r}" for name, value in zip(self._names, self, strict=True))
        return f"torch.return_types.{type(self).__name__}(\n{fields})"


def _define(name: str, fields: Sequence[str]) -> type:
    getters = {field: property(operator.itemgetter(index)) for index, field in enumerate(fields)}
    members = {"__slots__": (), "__module__": __name__, "_names": tuple(fields), **getters}
    return globals().setdefault(name, type(name, (_NamedResult,), members))


def __getattr__(name: str) -> type:
    for schema in () if name.startswith("_") else _C._schemas():
        prefix = "linalg_" if schema["place"] == "davy.linalg._ops" else ""
        if prefix + schema["name"] == name and schema["fields"]:
            return _define(name, schema["fields"])
    raise AttributeError(f"no op called {name!r} returns a named tuple")
