"""Makes `self.weight` cheap.

A module keeps its members in `_parameters`, `_buffers` and `_modules`, so Python finds them only
in `__getattr__`, after building an `AttributeError` that costs more than a small op. The first such
read therefore leaves a descriptor on the class, which goes straight to the right table. It holds no
value, so it cannot go stale when a library writes to the tables or swaps a `__dict__`.
"""

from davy._C import _Shortcut

# Containers see ever new names, and each change to a class flushes the interpreter's caches for it.
_MOST_CLASS_ATTRIBUTES = 256


def class_defines(cls: type, name: str) -> bool:
    """Whether `name` is an attribute of `cls` in its own right, not just as a shortcut."""
    return any(name in vars(base) and type(vars(base)[name]) is not _Shortcut for base in cls.__mro__)


def add_shortcut(cls: type, table: str, name: str) -> None:
    has_room = name not in vars(cls) and len(vars(cls)) < _MOST_CLASS_ATTRIBUTES
    if has_room and name.isidentifier() and not class_defines(cls, name):
        type.__setattr__(cls, name, _Shortcut(cls, table, name))
