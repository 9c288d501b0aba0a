"""Makes the name `torch` mean davy.

The shim folder holds a package `torch` and its distribution metadata. First on the path, it makes
imports, `find_spec` and `importlib.metadata` agree; on `PYTHONPATH`, it does so in child processes.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

import davy
from davy import _missing

_SHIM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_shim")


def _davy_name(name: str) -> str:
    return "davy" + name.removeprefix("torch")


def _alias_loaded_modules() -> None:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "davy":
            sys.modules["torch" + name.removeprefix("davy")] = module


class _Importer:
    """Resolves `torch.X` to the very module `davy.X`, so that nothing loads twice."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        if (real := importlib.util.find_spec(_davy_name(name))) is None:
            # An import can be told why. A question, through `importlib.util.find_spec`, just gets its answer.
            if sys._getframe(2).f_code.co_name == "find_spec":
                return None
            raise ModuleNotFoundError(_missing.lacks(_davy_name(name)), name=name)
        is_package = real.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=real.origin, is_package=is_package)  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        loader = getattr(importlib.util.find_spec(_davy_name(name)), "loader", None)
        return loader.get_code(_davy_name(name)) if isinstance(loader, SourceFileLoader) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import returns whatever it finds in `sys.modules` afterwards.
        importlib.import_module(_davy_name(placeholder.__name__))
        _alias_loaded_modules()


_IMPORTER = _Importer()


def install() -> None:
    """Redirects this process's imports."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    _alias_loaded_modules()


def export_shim() -> None:
    """Redirects the imports of the Python processes that this one starts."""
    if os.pathsep in _SHIM:
        raise RuntimeError(f"davy is installed in {_SHIM}, and PYTHONPATH cannot hold a {os.pathsep!r}")
    inherited = os.environ.get("PYTHONPATH", "")
    others = [entry for entry in inherited.split(os.pathsep) if inherited and entry != _SHIM]
    os.environ["PYTHONPATH"] = os.pathsep.join([_SHIM, *others])


def alias_torch() -> None:
    """From now on `import torch` gives davy, here and in child processes.

    Call it before anything imports PyTorch, such as in a notebook's first cell.
    """
    if (present := sys.modules.get("torch")) not in (None, davy):
        raise RuntimeError(
            f"alias_torch: torch is already imported, as {present!r}. "
            "Restart Python, and call davy.alias_torch() before anything imports torch"
        )
    export_shim()
    sys.path[:] = [_SHIM, *(entry for entry in sys.path if entry != _SHIM)]
    install()
