"""A table of texts and labels."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from typing import Any

from davy._C import _TextFile
from davy.data._checks import optional_whole

Path = str | os.PathLike[str]

# How spreadsheets, R, pandas and databases write a value that is missing.
_MISSING = ("na", "n/a", "#n/a", "nan", "null")


class TextFile:
    """A TSV or CSV file of labelled texts, which iterates as `(text, label)` without being held in memory.

    `text` and `label` choose the columns, by name or by number from 0. They and the other options are
    found from the file unless given. `quoting` says whether quotes enclose fields or are part of the text.
    """

    def __init__(
        self,
        path: Path,
        *,
        text: str | int | None = None,
        label: str | int | None = None,
        header: bool | None = None,
        separator: str | None = None,
        quoting: bool | None = None,
        encoding: str = "utf-8",
    ) -> None:
        if separator is not None and len(separator) != 1:
            raise ValueError(f"TextFile: the separator must be one character, not {separator!r}")
        columns = [
            column if isinstance(column, str) else optional_whole("TextFile", name, column, 0)
            for name, column in (("text", text), ("label", label))
        ]
        self.path = os.path.join(os.getcwd(), path)
        self._format = (*columns, header, separator, quoting, encoding)
        self._native = _TextFile(path, *self._format)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        rows = self._native.rows()
        while some := rows.some():
            yield from some

    def __len__(self) -> int:
        return self._count

    @functools.cached_property
    def _count(self) -> int:
        return self._native.count()

    def classes(self) -> list[str]:
        """Checks every row, and gives the labels in lower case: numbers by value, then words by alphabet."""
        self._count, classes, doubt = self._native.summary()
        if doubt is not None:
            message = f"{self.path}, line {doubt[0]}: no other row has the label {doubt[1]!r}; is it a class?"
            warnings.warn(message, stacklevel=2)
        elif len(classes) > max(20, 0.9 * self._count):
            message = (
                f"{self.path}: {self._count} rows have {len(classes)} labels; are those ids, not classes?"
            )
            warnings.warn(message, stacklevel=2)
        elif blanks := [name for name in classes if name in _MISSING]:
            warnings.warn(
                f"{self.path}: the label {blanks[0]!r} is taken for a class; is it one?", stacklevel=2
            )
        return classes

    def __getstate__(self) -> tuple[str, tuple[Any, ...]]:
        return self.path, self._format

    def __setstate__(self, state: tuple[str, tuple[Any, ...]]) -> None:
        self.path, self._format = state
        self._native = _TextFile(self.path, *self._format)

    def __repr__(self) -> str:
        return f"TextFile({self.path!r})"


def as_text_file(file: TextFile | Path, encoding: str | None) -> TextFile:
    if not isinstance(file, TextFile):
        return TextFile(file, encoding="utf-8" if encoding is None else encoding)
    if encoding is not None:
        raise ValueError(f"a TextFile has its own encoding; give encoding={encoding!r} to it instead")
    return file
