"""Saves and loads exported programs. `docs/program-files.md` describes the format."""

from __future__ import annotations

import os
from typing import Any

import davy
from davy import _C
from davy.export._nesting import rebuild
from davy.export._program import ExportedProgram
from davy.serialization._files import FileLike


def save(ep: ExportedProgram, f: FileLike, *, extra_files: dict[str, str] | None = None) -> None:
    """Writes a program and its present weights to a path or a binary file. `extra_files` are texts to keep
    with it. If saving to a path fails, the path keeps what it had."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"save: expected an ExportedProgram, as export() returns, not {type(ep).__name__}")
    if isinstance(f, str | os.PathLike):
        _C._save_program(ep._program, f, extra_files or {})
        return
    if not hasattr(f, "write"):
        raise TypeError(f"save: expected a path or a binary file, not {type(f).__name__}")
    rest = memoryview(_C._program_to_bytes(ep._program, extra_files or {}))
    while rest:
        # An unbuffered file may take only a part.
        written: int | None = f.write(rest)
        rest = rest[len(rest) if written is None else written :]


def load(f: FileLike, *, extra_files: dict[str, Any] | None = None) -> ExportedProgram:
    """Reads a program from a path or a binary file, and checks it in full. No code in it runs.
    The texts that were saved with it are put in `extra_files`."""
    if isinstance(f, str | os.PathLike):
        program, texts = _C._load_program(f)
    elif hasattr(f, "read") and isinstance(f.read(0), bytes):
        program, texts = _C._program_from_bytes(f.read())
    else:
        raise TypeError(f"load: expected a path or a binary file, not {type(f).__name__}")
    try:
        exported = ExportedProgram(program)
        _check_signature(exported)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"load: the file's program is invalid: its signature gives {error!r}") from error
    if extra_files is not None:
        extra_files.update(texts)
    return exported


def _check_signature(exported: ExportedProgram) -> None:
    """Builds a call and a result from stand-ins, which tries all that Rust has left unread."""
    program, signature = exported._program, exported._signature
    sides = [
        (["list", [layout for *_, layout in signature["arguments"]]], "inputs", len(program.input_names())),
        (signature["result"], "outputs", program.output_count()),
    ]
    for layout, side, count in sides:
        stand_ins = iter([davy.zeros((), dtype=davy.int64, device="cpu")] * count)
        rebuild(layout, stand_ins)
        if list(stand_ins) or [type(flag) for flag in signature[f"tracked_{side}"]] != [bool] * count:
            raise ValueError(f"it does not describe {count} {side}")
