"""Names for annotations."""

import builtins
import os
from typing import IO, TypeAlias

from davy import _C
from davy._types import Size
from davy.storage import UntypedStorage as Storage

__all__ = ["Device", "FileLike", "Number", "Storage"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = _C.device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_device, _dtype, _layout = _C.device, _C.dtype, _C.layout
_bool, _int, _float = builtins.bool, builtins.int, builtins.float
