"""Translates the names in a pickle between davy's and PyTorch's. It never imports torch."""

from __future__ import annotations

import functools
import importlib
import io
import re
import sys
from typing import Any

Name = tuple[str, str]

# PyTorch's name and davy's, wherever they differ by more than the package. "*" stands for the rest of a name.
_TABLE: list[tuple[Name, Name]] = [
    (("torch._utils", "*"), ("davy._utils", "*")),
    (("torch._tensor", "*"), ("davy._tensor", "*")),
    (("torch.torch_version", "TorchVersion"), ("davy._types", "Version")),
    (("torch._C", "Generator"), ("davy", "Generator")),
    (("torch.nn.modules.activation", "*"), ("davy.nn.modules._attention", "*")),
    (("torch.nn.modules.module", "*"), ("davy.nn.modules._state", "*")),
    (
        ("torch.distributions.transforms", "_InverseTransform"),
        ("davy.distributions._transform", "_InverseTransform"),
    ),
    # PyTorch may write these, but also reads the public names that davy writes.
    (("torch._C", "TensorBase"), ("davy", "Tensor")),
    (("torch._C", "_TensorBase"), ("davy", "Tensor")),
    (("torch._C", "_VariableFunctionsClass"), ("davy", "")),
    (("torch._C._nn", "log_sigmoid"), ("davy.nn.functional", "logsigmoid")),
    (("torch._C._nn", "*"), ("davy.nn.functional", "*")),
    (("torch._C._linalg", "linalg_*"), ("davy.linalg", "*")),
    (("torch._C._special", "special_*"), ("davy.special", "*")),
    (("torch._C._fft", "fft_*"), ("davy.fft", "*")),
]
_BOTH_WAYS = 7
# PyTorch has nothing that could load the objects of these packages, so they keep davy's names.
_OWN = ("ragged", "data", "export", "compiler")
# Modules that hold nothing but the native ops of a public one.
_OP_MODULES = {"davy.nn._ops": "davy.nn.functional"}


def _translated(name: Name, pattern: Name, into: Name) -> Name | None:
    start, star, _ = pattern[1].partition("*")
    if name[0] != pattern[0] or not (name[1].startswith(start) if star else name[1] == start):
        return None
    return into[0], into[1].replace("*", name[1].removeprefix(start))


def is_in(package: str, module: str) -> bool:
    return module.partition(".")[0] == package


def _member(module: Any, name: str) -> Any:
    parts = name.split(".") if name else []
    return functools.reduce(lambda owner, part: getattr(owner, part, None), parts, module)


def _public_home(module: str, name: str) -> str:
    """The nearest public module that offers what a private one defines, or else that one."""
    wanted, parts = _member(sys.modules.get(module), name), _OP_MODULES.get(module, module).split(".")
    for end in range(len(parts), 0, -1):
        home = ".".join(parts[:end])
        if "._" not in home and _member(sys.modules.get(home), name) is wanted:
            return home
    return module


def for_pytorch(module: str, name: str) -> Name:
    """What to write for an object that Python finds under this name."""
    if not is_in("davy", module):
        return module, name
    for theirs, ours in _TABLE[:_BOTH_WAYS]:
        if found := _translated((module, name), ours, theirs):
            return found
    home = _public_home(module, name)
    return home if home.partition(".")[2].startswith(_OWN) else "torch" + home.removeprefix("davy"), name


def _look_up(module: str, name: str) -> Any:
    # Importing these would start the command line, or take over the name `torch`.
    if "__main__" in module or "_shim" in module:
        return None
    try:
        return _member(importlib.import_module(module), name)
    except ImportError:
        return None


def find(module: str, name: str) -> Any:
    """The object that a name in `torch` or `davy` stands for, or None."""
    parts = ["davy", *module.split(".")[1:]]
    if len(parts) > 8 or not all(part.isidentifier() for part in parts):
        return None
    places = [(".".join(parts), name)]
    places += filter(None, (_translated((module, name), theirs, ours) for theirs, ours in _TABLE))
    # The two may keep one class in different files of a package.
    places += [(".".join(parts[:end]), name) for end in range(len(parts) - 1, 0, -1)]
    return next((found for place in places if (found := _look_up(*place)) is not None), None)


def missing(module: str, name: str) -> NotImplementedError:
    return NotImplementedError(f"load: the checkpoint needs {module}.{name}, which davy does not have")


_TEXTS = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8")
# A run of numbers, memo entries and containers, over which `genops` would take a microsecond each.
_NAMELESS = re.compile(rb"(?:[Kqh].|M..|[Jrj]....|G.{8}|[]()}aestuNRQ\x85-\x89])*+", re.DOTALL)


def rewrite(pickled: bytes) -> bytes:
    """A pickle with PyTorch's names in place of davy's. A pickler writes only names that it can import."""
    import pickletools

    last = pickled.rfind(b"davy")
    parts, done = [], 0
    # From protocol 4 a name is the last two strings, either of which may come from the memo.
    framed = pickled[0] == 0x80 and pickled[1] >= 4
    recent: list[Any] = [None, None]
    memo: list[Any] = []
    stream = io.BytesIO(pickled)
    for opcode, argument, start in pickletools.genops(stream):
        assert start is not None
        kind, new, length = opcode.name, b"", 0
        if not framed and start > last:
            break
        if kind == "GLOBAL" and is_in("davy", (name := str(argument).split(" "))[0]):
            new, length = _global(*name), pickled.index(b"\n", pickled.index(b"\n", start) + 1) + 1 - start
        elif kind == "STACK_GLOBAL" and is_in("davy", recent[0]):
            new, length = b"00" + _global(*recent), 1  # pops the two strings
        elif kind == "FRAME":
            length = 9  # frames are optional, and their lengths would be wrong
        if length:
            parts += [pickled[done:start], new]
            done = start + length
        if not framed and (run := _NAMELESS.match(pickled, stream.tell())):
            stream.seek(run.end())
        if kind == "MEMOIZE":
            memo.append(recent[1])
        elif framed and kind != "FRAME":
            text = memo[argument] if kind.endswith("BINGET") else argument if kind in _TEXTS else None  # type: ignore[index]
            recent = [recent[1], text]
    return b"".join([*parts, pickled[done:]])


def _global(module: str, name: str) -> bytes:
    return "c{}\n{}\n".format(*for_pytorch(module, name)).encode()
