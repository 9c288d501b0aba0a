"""Saved programs that pin the file format, each with inputs and what it gave for them when it was saved.

Run this file to add programs for the ops and fields that none has yet. It never changes those that are there.
"""

import io
import json
import tarfile
from pathlib import Path

import davy

PATH = Path(__file__).parent / "fixtures/programs-v1.tar.xz"


def members():
    with tarfile.open(PATH) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def split(data):
    """The header of a file, and its tensors' bytes."""
    length = int.from_bytes(data[:8], "little")
    return json.loads(data[8 : 8 + length]), data[8 + length :]


def document_of(data):
    return json.loads(split(data)[0]["__metadata__"]["document"])


def parts(value, path=()):
    """Each part of some JSON, with the keys and indices that lead to it."""
    yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts(item, (*path, key))


def words(data):
    """The fields of a file's ops and conditions, and the names and flags that they hold."""
    program, found = document_of(data)["program"], set()
    for path, value in parts([[node["op"] for node in program["nodes"]], program["conditions"]]):
        keys = tuple(key for key in path if isinstance(key, str))
        if sizes := {"symbol", "min", "max", "floor_div", "modulo"}.intersection(keys[2:]):
            found |= sizes
        elif keys[-1:] == ("dtype",):
            found.add(value)
        else:
            found.add((*keys, value) if isinstance(value, str | bool) and keys[-1] != "rule" else keys)
    return found


def results(data, inputs):
    davy.manual_seed(0)
    return davy.export.load(io.BytesIO(data)).module()([tensor.clone() for tensor in inputs])


def extend():
    from program_samples import RARE
    from test_every_op import EXAMPLE, NOT_EXPORTED, SAMPLES, export

    files = members() if PATH.exists() else {}
    known = set().union(*(words(data) for name, data in files.items() if name.endswith(".davy")))
    samples = {key: sample for key, sample in (SAMPLES | RARE).items() if key not in NOT_EXPORTED}
    for symbolic, key in ((symbolic, key) for symbolic in (False, True) for key in samples):
        davy.export.save(export(samples[key], symbolic), file := io.BytesIO())
        if not words(data := file.getvalue()) <= known:
            known |= words(data)
            inputs, name = samples[key].tensors(EXAMPLE), f"{len(files) // 2:03}-{key}"
            davy.save([inputs, results(data, inputs)], case := io.BytesIO())
            files |= {f"{name}.davy": data, f"{name}.pt": case.getvalue()}
    with tarfile.open(PATH, "w:xz") as archive:
        for name in sorted(files, key=lambda name: name.endswith(".pt")):
            (member := tarfile.TarInfo(name)).size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))


if __name__ == "__main__":
    extend()
