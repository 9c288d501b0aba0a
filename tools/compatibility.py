"""Writes `docs/compatibility.md`, by comparing davy's names with those of the installed PyTorch."""

from __future__ import annotations

import importlib
import inspect
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

import davy
from davy import _unsupported

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGE = DOCS / "compatibility.md"
_SUBMODULES = """
    Tensor nn nn.Module nn.functional nn.init nn.utils nn.utils.rnn nn.utils.parametrize
    nn.utils.parametrizations nn.utils.prune nn.attention optim optim.lr_scheduler optim.swa_utils
    autograd autograd.functional autograd.graph linalg fft special signal.windows distributions amp
    profiler testing overrides random serialization utils.data utils.checkpoint compiler export hub
    library accelerator backends.cuda cuda distributed multiprocessing nn.parallel nn.grad
    utils.dlpack
"""
PLACES = ["", *_SUBMODULES.split()]
HEAD = """# Compatibility with PyTorch {version}

`tools/compatibility.py` writes this page, and a test keeps it current. A name that is *missing* raises
`AttributeError` or `ImportError`. A *stand-in* exists so that libraries can import it, and raises
`NotImplementedError` when it is used. Modules that are not named here are missing, or have only the few names
that the other pages describe.
"""


def find(library: Any, place: str) -> Any:
    parent, _, last = place.rpartition(".")
    if last[:1].isupper():
        return getattr(find(library, parent), last)
    return importlib.import_module(f"{library.__name__}.{place}".rstrip("."))


def public_names(place: str) -> list[str]:
    """PyTorch's names there, without submodules and without what it has merely imported."""
    theirs = find(torch, place)

    def is_own(name: str) -> bool:
        value = inspect.getattr_static(theirs, name, None)
        home = getattr(value, "__module__", None) or type(value).__module__
        return not inspect.ismodule(value) and (
            inspect.isclass(theirs) or home.startswith(("torch", "builtins"))
        )

    names = getattr(theirs, "__all__", None) or dir(theirs)
    return sorted({name for name in names if not name.startswith("_") and is_own(name)})


def status(place: str, name: str) -> str:
    if name in _unsupported.STAND_INS.get(place, "").split():
        return "Stand-ins"
    value = getattr(find(davy, place), name, None)
    if "which davy lacks" in type(value).__name__:
        return "Stand-ins"
    return "There" if hasattr(find(davy, place), name) else "Missing"


def listed(label: str, names: Iterable[str]) -> str:
    return textwrap.fill(
        f"**{label}:** " + " ".join(f"`{name}`" for name in names), 118, break_on_hyphens=False
    )


def names_by_place() -> Iterator[str]:
    found = {place: {name: status(place, name) for name in public_names(place)} for place in PLACES}
    kinds = ("There", "Stand-ins", "Missing")
    rows = [
        f"| `{f'torch.{place}'.rstrip('.')}` | "
        + " | ".join(str([*names.values()].count(kind)) for kind in kinds)
        + " |"
        for place, names in found.items()
    ]
    yield "\n".join(["| | There | Stand-ins | Missing |", "|---|---|---|---|", *rows])
    yield from differences()
    yield "## Names"
    for place, names in found.items():
        yield f"### `{f'torch.{place}'.rstrip('.')}`"
        for kind in reversed(kinds):
            if chosen := [name for name, own in names.items() if own == kind]:
                yield listed(kind, chosen)


def differences() -> Iterator[str]:
    yield "## Deliberate differences"
    for page in sorted(set(DOCS.glob("*.md")) - {PAGE}):
        text = page.read_text("utf-8")
        for section in re.findall(r"^#+ Differences from PyTorch\n+(.*?)(?=^#|\Z)", text, re.M | re.S):
            yield f"### [{text.splitlines()[0].removeprefix('# ')}]({page.name})"
            yield section.strip()


def features_that_are_off() -> Iterator[str]:
    yield "## For features that davy lacks"
    yield "Names marked * do not raise: they answer as is right while the feature is off."
    rows = ["| Module | Stand-ins |", "|---|---|"]
    for module in sorted({*_unsupported.STAND_INS, *_unsupported.ANSWERS}):
        names = [f"`{name}`" for name in _unsupported.STAND_INS.get(module, "").split()]
        names += [f"`{name}`*" for name in _unsupported.ANSWERS.get(module, ())]
        rows.append(f"| `{f'torch.{module}'.rstrip('.')}` | {' '.join(names)} |")
    yield "\n".join(rows)


def page() -> str:
    with warnings.catch_warnings(action="ignore"):
        parts = [HEAD.format(version=davy.__version__).strip(), *names_by_place(), *features_that_are_off()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
