"""What a release has saved keeps its meaning, and no edit of a saved op gets a kernel to panic."""

import contextlib
import io
import random
import re

import pytest
from oracle import assert_same
from program_archive import document_of, members, parts, results
from test_program_files import edited, opened

import davy

FILES = members()
PROGRAMS = {name.removesuffix(".davy"): data for name, data in FILES.items() if name.endswith(".davy")}

VIEWS = {"as_strided", "part", "rearrange", "split", "write_through_view", "shared"}
# A program runs on the CPU, and only a kernel chooses that filter.
NEVER_SAVED = VIEWS | {"meta", "xla", "area_of_two"}


def case(name):
    return davy.load(io.BytesIO(FILES[f"{name}.pt"]))


def distinct_parts():
    """A program, a path and a value for each place that the ops and the conditions have."""
    found = {}
    for name, data in PROGRAMS.items():
        for path, value in parts(document_of(data)["program"]):
            if path[:1] == ("conditions",) or path[2:3] == ("op",):
                found.setdefault(tuple(key for key in path if isinstance(key, str)), []).append(
                    (name, path, value)
                )
    return found.values()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_of_version_1_gives_what_it_gave(name):
    inputs, outputs = case(name)
    assert_same(results(PROGRAMS[name], inputs), outputs)
    assert not any("/" in node["origin"] for node in document_of(PROGRAMS[name])["program"]["nodes"])


def test_every_primitive_function_and_variant_is_in_a_saved_program():
    """If this fails, add a sample that uses what is missing, and run `tests/program_archive.py`."""
    missing = {}
    for uses in distinct_parts():
        named = [(name, path, value) for name, path, value in uses if isinstance(value, str | dict)]
        for name, path, first in named[:1]:
            try:
                opened(edited(PROGRAMS[name], path, "?" if isinstance(first, str) else {"?": 0}))
            except ValueError as error:
                if "unknown" in str(error):
                    choices = frozenset(re.findall(r"`([\w#]+)`", str(error)))
                    left = missing.setdefault(choices, set(choices))
                    left -= {value if isinstance(value, str) else next(iter(value)) for *_, value in named}
    assert any("matmul" in choices for choices in missing) and any("erf" in choices for choices in missing)
    unsaved = [sorted(left - NEVER_SAVED) for left in missing.values() if left - NEVER_SAVED]
    assert not unsaved, str(unsaved)


def edits(node, rng):
    """Changes to a node's number of inputs, to each of them, and to each argument of its op."""
    inputs = node["inputs"]
    yield from ((("inputs",), other) for other in ([], inputs[:-1], inputs + inputs[-1:], inputs[::-1]))
    for index, given in enumerate(inputs):
        shape, strides = given["placement"]["shape"], given["placement"]["strides"]
        yield ("inputs", index, "dtype"), rng.choice(["bool", "int32", "float16"])
        yield ("inputs", index, "placement"), {"shape": shape[1:], "strides": strides[1:], "offset": 0}
        yield ("inputs", index, "placement", "shape"), [rng.randrange(3) for _ in shape]
    for path, value in parts(node["op"], ("op",)):
        if isinstance(value, bool):
            yield path, not value
        elif isinstance(value, int):
            yield from ((path, other) for other in (0, value + 1, rng.choice([-1, 70, 2**62])))
        elif isinstance(value, list):
            yield path, rng.choice([value[1:], value + value])


def test_an_edited_op_is_refused_or_runs_without_a_panic():
    rng, first = random.Random(0), {}
    for name in sorted(PROGRAMS, key=lambda name: len(PROGRAMS[name])):
        for index, node in enumerate(document_of(PROGRAMS[name])["program"]["nodes"]):
            first.setdefault(next(iter(node["op"])), (name, index, node))
    for name, index, node in first.values():
        inputs = case(name)[0]
        for path, value in edits(node, rng):
            with contextlib.suppress(RuntimeError, ValueError, IndexError):
                try:
                    results(edited(PROGRAMS[name], ["nodes", index, *path], value), inputs)
                except davy.InternalError as error:
                    pytest.fail(f"{name}, node {index}, {path} = {value}: {error}")
