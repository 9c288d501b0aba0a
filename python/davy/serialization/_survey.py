"""Reads what a pickle names and refers to, without building any of it."""

from __future__ import annotations

import pickle
from typing import IO, Any, NamedTuple

from davy.serialization._restricted import Restricted, modern


class Named(NamedTuple):
    """Stands for a class or a function that a survey met."""

    module: str
    name: str


class _Blank:
    """Stands for any object that a survey would have built."""

    def ignore(self, *arguments: Any) -> None:
        pass

    append = extend = add = __setitem__ = ignore


class Survey(Restricted):
    """Goes through a pickle without looking up or calling anything, and notes what it names."""

    dispatch = Restricted.dispatch | {pickle.BUILD[0]: lambda self: self.stack.pop()}

    def __init__(self, file: IO[bytes], length: int) -> None:
        self.names: set[Named] = set()
        self.references: list[Any] = []
        super().__init__(file, length, self.note, encoding="latin1")

    def note(self, reference: Any) -> _Blank:
        self.references.append(reference)
        return _Blank()

    def find_class(self, module: str, name: str) -> Named:
        self.names.add(found := Named(*modern(module, name)))
        return found

    def call(self, function: Any, arguments: Any) -> _Blank:
        return _Blank()

    def create(self, cls: Any, arguments: Any, keywords: Any) -> _Blank:
        return _Blank()

    def check_target(self, target: Any, *plain: type) -> None:
        pass
