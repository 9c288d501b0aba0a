"""What happens when a program asks for a name that is not there.

Every davy module gets one `__getattr__`. It imports a submodule on first use, makes a stand-in from the
table in `_unsupported`, or says that davy lacks the name.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import opcode
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from davy import _unsupported

_LIST = "docs/compatibility.md in davy's source lists what it has of PyTorch"
_IMPORT_FROM = opcode.opmap["IMPORT_FROM"]


def _as_in_pytorch(name: str) -> str:
    return "torch" + name.removeprefix("davy")


def lacks(name: str) -> str:
    return f"davy lacks {_as_in_pytorch(name)}; {_LIST}"


def refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"{_as_in_pytorch(name)}: {_unsupported.reason(name)}; {_LIST}")


def _stand_in(module: str, name: str) -> Any:
    """A class, for a name with a capital, to serve in `isinstance` and as a base. Else a function."""
    doc = f"Unsupported: {_unsupported.reason(f'{module}.{name}')}."
    if name.lstrip("_")[0].isupper():
        init = functools.partialmethod(lambda *args, **kwargs: refuse(f"{module}.{name}"))
        return type(name, (), {"__module__": module, "__doc__": doc, "__init__": init})

    def function(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{module}.{name}")

    function.__module__, function.__name__, function.__qualname__, function.__doc__ = module, name, name, doc
    return function


def _find(module: ModuleType, name: str) -> Any:
    path = f"{module.__name__}.{name}"
    entry = module.__name__.removeprefix("davy").removeprefix(".")
    if name in (answers := _unsupported.ANSWERS.get(entry, {})):
        return vars(module).setdefault(name, answers[name])
    if name in _unsupported.STAND_INS.get(entry, "").split():
        return vars(module).setdefault(name, _stand_in(module.__name__, name))
    is_submodule = "__path__" in vars(module) and name.isidentifier() and not name.startswith("__")
    if is_submodule and importlib.util.find_spec(path) is not None:
        found = importlib.import_module(path)
        cover_loaded_modules()
        return found
    # `from module import name` would put its own words in the place of an AttributeError's.
    caller = sys._getframe(1)
    if caller.f_code.co_code[caller.f_lasti] == _IMPORT_FROM:
        raise ImportError(lacks(path), name=module.__name__)
    raise AttributeError(lacks(path), name=name, obj=module)


def cover_loaded_modules() -> None:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "davy" and module is not None:
            cover(module)


def cover(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(_find, module))


class _Importer:
    """Makes the modules that exist only in the table."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("davy.") and _unsupported.has_module(name.removeprefix("davy.")):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = f"Unsupported: {_unsupported.reason(module.__name__)}."
        cover(module)


sys.meta_path.append(_Importer())
