"""Fills `fuzz/corpus` with valid inputs, from which each target starts."""

import io
import json
import shutil
import string
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import davy

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"


def checkpoint() -> Iterator[bytes]:
    tensors = {"w": davy.ones(2, 3), "steps": davy.tensor(1), "none": davy.ones(0, 2, dtype=davy.bfloat16)}
    yield davy.safetensors.save(tensors, {"epoch": "3"})
    davy.save(tensors, file := io.BytesIO())
    yield file.getvalue()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.comment = b"with the fields of a large archive"
        with archive.open("model/data/0", "w", force_zip64=True) as record:
            record.write(b"bytes")
    yield file.getvalue()


def einsum() -> Iterator[bytes]:
    equations = ["ij,jk->ik", "ii", "B...  ij, ...jk -> B...ik", "zi,iA", "ab,bc,cd,de,ef,fi,ij,jk,kB"]
    equations += ["i," * 20 + "i->", string.ascii_letters + "..." + " " * 12]
    return (b"\xff" + equation.encode() for equation in equations)


def program() -> Iterator[bytes]:
    """Whole files, and a node of each op."""
    sys.path.append(str(ROOT / "tests"))
    from program_archive import document_of, members

    files = [data for name, data in members().items() if name.endswith(".davy")]
    nodes = (node for data in files for node in document_of(data)["program"]["nodes"])
    distinct = {json.dumps(node["op"]): node | {"outputs": [], "origin": None} for node in nodes}
    yield from (json.dumps(node).encode() for node in distinct.values())
    yield from files
    yield (FIXTURES / "program-v1.davy").read_bytes()


def text() -> Iterator[bytes]:
    tables = [
        "a fine film\t1\nDull, isn't it?\t0\n" * 12,
        'Reviews\r\n\r\nid,text,label\r\n1,"a, ""b"" c",Yes\r\n2,"two\nlines",no\r\n3,café,"yes."\r\n',
        ";0;1\n0;good one;1,0\n1;bad one;0,0\n",
        "y|text|rating|score\nN/A|a b|1|2\n1e+00|c d|3|4\n",
    ]
    for table in tables:
        yield from (b"\0\0" + table.encode(encoding) for encoding in ("utf-8", "utf-16"))
    yield b"\0\0" + (FIXTURES / "vocabulary-v1.json").read_bytes()


if __name__ == "__main__":
    # So that the libraries are fuzzed in the versions that davy is built with.
    shutil.copy(ROOT / "Cargo.lock", ROOT / "fuzz")
    for target in (checkpoint, einsum, program, text):
        (folder := ROOT / "fuzz/corpus" / target.__name__).mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(contents)
