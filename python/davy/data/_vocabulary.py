"""Words and their ids."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

from davy._C import _Vocabulary
from davy.data._checks import optional_whole, whole
from davy.data._file import Path, TextFile, as_text_file
from davy.ragged import Ragged


def _many(owner: str, texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise TypeError(f"{owner}: expected a list of strings, not the one string {texts[:60]!r}")
    return list(texts)


class Vocabulary:
    """Numbers `words` in order from 1; id 0 is `<unk>`, which stands for all others.

    Texts are split at white space, and with `split_punctuation` also around ASCII punctuation.
    """

    unknown_id = 0

    def __init__(
        self, words: Iterable[str] = (), *, lowercase: bool = False, split_punctuation: bool = False
    ) -> None:
        self._native = _Vocabulary(_many("Vocabulary", words), (lowercase, split_punctuation))

    @classmethod
    def _of(cls, native: _Vocabulary) -> Self:
        vocabulary = cls.__new__(cls)
        vocabulary._native = native
        return vocabulary

    @classmethod
    def build(
        cls,
        file: TextFile | Path,
        *,
        min_count: int = 1,
        max_size: int | None = None,
        lowercase: bool = False,
        split_punctuation: bool = False,
        encoding: str | None = None,
    ) -> Self:
        """The words of a file's texts, commonest first. `max_size` counts `<unk>` too."""
        min_count = whole("Vocabulary.build", "min_count", min_count, 0)
        max_size = optional_whole("Vocabulary.build", "max_size", max_size)
        source = as_text_file(file, encoding)._native
        return cls._of(_Vocabulary.build(source, (lowercase, split_punctuation), min_count, max_size))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads what `save` wrote."""
        return cls._of(_Vocabulary.load(path))

    def save(self, path: Path) -> None:
        """Writes the words and the settings as JSON, whole or not at all."""
        self._native.save(path)

    def words(self) -> list[str]:
        """All the words, by id."""
        return self._native.words()

    def tokenize(self, text: str) -> list[str]:
        """The words of a text, known or not."""
        return self._native.tokenize(text)

    def encode(self, text: str) -> list[int]:
        """The ids of the words of a text."""
        return self._native.encode(text)

    def encode_batch(self, texts: Iterable[str], max_length: int | None = None) -> Ragged:
        """One sequence of ids for each text, as a `TextReader` would give them."""
        max_length = optional_whole("encode_batch", "max_length", max_length)
        return Ragged(*self._native.encode_batch(_many("encode_batch", texts), max_length))

    def __len__(self) -> int:
        return self._native.size()

    def __contains__(self, word: str) -> bool:
        return self._native.id(word) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.__getstate__() == other.__getstate__()

    def __getstate__(self) -> tuple[list[str], tuple[bool, bool]]:
        return self.words(), self._native.settings()

    def __setstate__(self, state: tuple[list[str], tuple[bool, bool]]) -> None:
        self._native = _Vocabulary(*state)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} words)"
