"""A public name is promised for good, so each is PyTorch's or is listed in `docs/api.md`."""

import functools
import importlib
import inspect
import re
from pathlib import Path

import pytest

import davy
from davy import _unsupported

PACKAGE = Path(davy.__file__).parent
PAGE = (Path(__file__).parent.parent / "docs/api.md").read_text("utf-8")
# A row of the page's table has a place and its names.
LISTED = {
    f"{place}.{name}"
    for place, names in re.findall(r"^\| `(davy[\w.]*)` \| (.*?) \|", PAGE, re.M)
    for name in re.findall(r"`(\w+)`", names)
}
# Members of davy's classes that PyTorch sets on each instance.
ON_INSTANCES = """
    count cpu_memory_usage cpu_time_total device_memory_usage device_time_total device_type flops key
    self_cpu_memory_usage self_cpu_time_total self_device_memory_usage self_device_time_total start end
    saved_tensors saved_variables dtype op_output
    activation_relu_or_gelu mask_check recompute_scale_factor use_nested_tensor
""".split()


def public(names):
    return [name for name in names if not name.startswith("_")]


def public_modules():
    files = (file.relative_to(PACKAGE.parent).with_suffix("") for file in PACKAGE.rglob("*.py"))
    names = {".".join(file.parts).removesuffix(".__init__") for file in files}
    for place in (*_unsupported.STAND_INS, *_unsupported.ANSWERS):
        for name in (*_unsupported.STAND_INS.get(place, "").split(), *_unsupported.ANSWERS.get(place, ())):
            getattr(importlib.import_module(f"davy.{place}".rstrip(".")), name)  # each is made on first use
        names.add(f"davy.{place}".rstrip("."))
    # PyTorch's needs the package `tensorboard`, and the members of davy's are tensorboardX's.
    return {
        name: importlib.import_module(name)
        for name in sorted(names)
        if not re.search(r"\._|tensorboard", name)
    }


def own_members(path, cls, theirs):
    """Those that `cls` has, and that PyTorch's class and Python's own base classes lack."""
    bases = [base for base in cls.__mro__ if not base.__module__.startswith(("davy", "torch"))]
    known = [] if theirs is None else [*dir(theirs), *ON_INSTANCES]
    # A shortcut to an instance's parameter is in `dir`, but is no attribute of the class.
    names = [name for name in public(dir(cls)) if hasattr(cls, name) and name not in known]
    return {f"{path}.{name}" for name in names if not any(hasattr(x, name) for x in [*bases, theirs])}


@functools.cache
def own_names():
    own, seen = set(), set()
    for path, module in public_modules().items():
        try:
            theirs = importlib.import_module(path.replace("davy", "torch", 1))
        except ImportError:
            theirs = None
            own |= set() if path.removeprefix("davy.") in _unsupported.STAND_INS else {path}
        for name in public(dir(module)):
            value = getattr(module, name)
            if inspect.ismodule(value) and value.__name__ == f"{path}.{name}":
                continue
            if theirs is None or not hasattr(theirs, name):
                own.add(f"{path}.{name}")
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                own.update(own_members(f"{path}.{name}", value, getattr(theirs, name, None)))
    return own


@pytest.mark.filterwarnings("ignore")
def test_each_name_that_pytorch_lacks_is_listed():
    assert sorted(own_names() - LISTED) == []


@pytest.mark.filterwarnings("ignore")
def test_each_listed_name_exists():
    assert sorted(LISTED - own_names()) == [
        "davy.data.TextFile.path",
        "davy.data.TextReader.epoch",
    ]  # of instances


def test_the_modules_of_ops_can_be_asked_for():
    assert not hasattr(davy._ops, "OpOverload") and hasattr(davy.nn, "_ops")


def test_no_module_shows_what_it_imports_from_python():
    shown = [
        f"{path}.{name}"
        for path, module in public_modules().items()
        for name in public(dir(module))
        if name in ("Any", "Callable", "TYPE_CHECKING", "annotations")
        or (inspect.ismodule(value := getattr(module, name)) and not value.__name__.startswith("davy"))
    ]
    assert shown == ["davy.jit.annotations"]


def test_each_environment_variable_is_described():
    root = PACKAGE.parent.parent
    sources = [*PACKAGE.rglob("*.py"), *root.glob("crates/*/src/**/*.rs")]
    read = {name for file in sources for name in re.findall(r'"(DAVY_\w+)"', file.read_text("utf-8"))}
    page = (root / "docs/pytorch-programs.md").read_text("utf-8")
    assert read and [name for name in read if f"`{name}`" not in page] == []


def rust_ops():
    """The signature of each op that Rust users see, with the defaults that its short form takes."""
    for path in (Path(__file__).parents[1] / "crates/davy-ops/src").rglob("*.rs"):
        for flags, signature in re.findall(r"#\[op\(([^\n]*)\)\]\s*fn (\w[^{]*)\{", path.read_text()):
            if not re.search(r"\b(hidden|private)\b", flags):
                yield " ".join(signature.split()).replace("( ", "(").replace(", )", ")")


def test_released_rust_ops_keep_their_signatures():
    released = (Path(__file__).parent / "fixtures/rust-ops.txt").read_text().splitlines()
    assert len(released) > 300 and set(released) - set(rust_ops()) == set()
