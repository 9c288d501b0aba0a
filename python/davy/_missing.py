"""What happens when a program asks for a name that is not there.

Every davy module gets one `__getattr__`. It imports a submodule on first use, makes a stand-in from the
table in `_unsupported`, or says that davy lacks the name. Its `__dir__` keeps to `__all__`.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import opcode
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from davy import _unsupported
from davy._C import Tensor

_LIST = "docs/compatibility.md in davy's source lists what it has of PyTorch"
_IMPORT_FROM = opcode.opmap["IMPORT_FROM"]


def _as_in_pytorch(name: str) -> str:
    return "torch" + name.removeprefix("davy")


def lacks(name: str) -> str:
    why = f" ({reason})" if (reason := _unsupported.reason(name, "")) else ""
    return f"davy lacks {_as_in_pytorch(name)}{why}; {_LIST}"


def refuse(name: str) -> NoReturn:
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
    # The modules of ops are made by the extension, and have no file to be found by.
    if path in sys.modules and sys.modules[path].__spec__ is None:
        return sys.modules[path]
    is_submodule = "__path__" in vars(module) and name.isidentifier() and not name.startswith("__")
    if is_submodule and importlib.util.find_spec(path) is not None:
        return importlib.import_module(path)
    # `from module import name` would put its own words in the place of an AttributeError's.
    caller = sys._getframe(1)
    if caller.f_code.co_code[caller.f_lasti] == _IMPORT_FROM:
        raise ImportError(lacks(path), name=module.__name__)
    raise AttributeError(lacks(path), name=name, obj=module)


class _Lacking:
    """A member that PyTorch's tensors have. A `__getattr__` on the class would slow every method call."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(lacks(f"davy.Tensor.{self._name}"))


def _listed(module: ModuleType) -> list[str]:
    """What `dir` shows. A public name is a promise, so one that was merely imported is left out."""
    members = vars(module)
    public = set(members.get("__all__", members))
    return [
        name
        for name, value in members.items()
        if name in public
        or name.startswith("_")
        or (isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}")
    ]


def _cover(module: ModuleType) -> None:
    vars(module).setdefault("__dir__", functools.partial(_listed, module))
    vars(module).setdefault("__getattr__", functools.partial(_find, module))


class _CoveringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _cover(module)


class _Importer:
    """Covers the modules that are imported later, and makes those that exist only in the table."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("davy."):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _CoveringLoader(name, spec.loader.path)
        elif spec is None and _unsupported.has_module(name.removeprefix("davy.")):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = f"Unsupported: {_unsupported.reason(module.__name__)}."
        _cover(module)


def install() -> None:
    sys.meta_path.insert(0, _Importer())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "davy":
            _cover(module)
    for name in _unsupported.TENSOR_LACKS.split():
        setattr(Tensor, name, _Lacking(name))
