"""The part of `Module` that holds, finds and lists parameters, buffers and submodules."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from davy import Tensor
from davy.nn.modules._shortcut import add_shortcut, class_defines
from davy.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from davy.nn.modules.module import Module

_TABLES = ("_parameters", "_buffers", "_modules")
# For each table, the hooks that see every module's new members.
registration_hooks: dict[str, OrderedDict[int, Callable[..., Any]]] = {
    table: OrderedDict() for table in _TABLES
}


def dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Members:
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _non_persistent_buffers_set: set[str]
    _modules: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        cls, attributes = type(self), self.__dict__
        for table in _TABLES:
            if name in attributes.get(table, ()):
                # A class with its own `__getattr__` must go on seeing every read.
                if cls.__getattr__ is _plain_getattr:
                    add_shortcut(cls, table, name)
                return attributes[table][name]
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        held_in = next((table for table in _TABLES if name in attributes.get(table, ())), None)
        if isinstance(value, Parameter) or held_in == "_parameters":
            self._make_way("_parameters", name, value)
            self.register_parameter(name, value)
        elif isinstance(value, Members) or held_in == "_modules":
            self._make_way("_modules", name, value)
            self._store("_modules", name, value)
        elif isinstance(value, Buffer):
            self._make_way("_buffers", name, value)
            self.register_buffer(name, value, value.persistent)
        elif held_in == "_buffers":
            self._check_value("_buffers", name, value)
            self._store("_buffers", name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        inherited = [name for name in dir(type(self)) if class_defines(type(self), name)]
        names = {*inherited, *self.__dict__, *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[:1].isdigit())

    def _check_value(self, table: str, name: str, value: Any) -> None:
        where = f"{type(self).__name__}.{name}"
        if table not in self.__dict__:
            raise AttributeError(f"cannot set {where} yet: call super().__init__() first")
        if value is None:
            return
        kind, wanted = _KINDS[table]
        if not isinstance(value, kind):
            found = (
                f"the class {value.__name__}, not an instance"
                if isinstance(value, type)
                else type(value).__name__
            )
            raise TypeError(f"{where} must be {wanted} or None, but got {found}")
        if table == "_parameters" and value.grad_fn is not None:
            raise ValueError(f"{where} must be a leaf, but has a grad_fn; compute it in forward() instead")

    def _make_way(self, table: str, name: str, value: Any) -> None:
        """Frees `name` of its other meanings, once `value` is known to fit."""
        self._check_value(table, name, value)
        self.__dict__.pop(name, None)
        for other in _TABLES:
            if other != table:
                self.__dict__[other].pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def _register(self, table: str, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, but got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must not be empty or hold a dot, but got {name!r}")
        self._check_value(table, name, value)
        if name not in self.__dict__[table] and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self._store(table, name, value)

    def _store(self, table: str, name: str, value: Any) -> None:
        for hook in (
            () if value is None and table == "_parameters" else list(registration_hooks[table].values())
        ):
            if (replacement := hook(self, name, value)) is not None:
                value = replacement
        self.__dict__[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a tensor that is trained. `None` only reserves the name."""
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. Only a persistent buffer appears in `state_dict()`."""
        self._register("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Adds a child under `name`."""
        self._register("_modules", name, module)

    def register_module(self, name: str, module: "Module | None") -> None:
        """Another name of `add_module`."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> "Module":
        """Follows a dotted path; the empty path names this module."""
        found = self
        for name in target.split(".") if target else ():
            found = getattr(found, name)
            if not isinstance(found, Members):
                raise AttributeError(f"{name!r} in {target!r} is {type(found).__name__}, not a Module")
        return cast("Module", found)

    def set_submodule(self, target: str, module: "Module", strict: bool = False) -> None:
        """Puts `module` at a dotted path, where with `strict` there must be one already."""
        if not target or not isinstance(module, Members):
            raise ValueError(f"set_submodule needs a path and a Module, but got {target!r} and {module!r}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        found = getattr(self.get_submodule(path), name)
        if not isinstance(found, Parameter):
            raise AttributeError(f"{target!r} is {type(found).__name__}, not a Parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if name not in parent._buffers:
            raise AttributeError(f"{type(self).__name__} has no buffer {target!r}")
        return getattr(parent, name)

    def named_modules(
        self, memo: "set[Module] | None" = None, prefix: str = "", remove_duplicate: bool = True
    ) -> "Iterator[tuple[str, Module]]":
        """This module and all below it, parents first, leaving out those in `memo`."""
        module, seen = cast("Module", self), set() if memo is None else memo
        if module in seen:
            return
        if remove_duplicate:
            seen.add(module)
        yield prefix, module
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(seen, dotted(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> "Iterator[Module]":
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def named_children(self) -> "Iterator[tuple[str, Module]]":
        """The modules directly below this one, with their names."""
        return self._walk("_modules", "", recurse=False, remove_duplicate=True)

    def children(self) -> "Iterator[Module]":
        """The modules directly below this one."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted paths."""
        return self._walk("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters of this module and, with `recurse`, of all below it."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted paths."""
        return self._walk("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers of this module and, with `recurse`, of all below it."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _walk(self, table: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[Any]:
        # The values are kept so that no id is reused while the caller replaces members.
        seen: dict[int, Any] = {}
        below = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in below if recurse else [(prefix, self)]:
            for name, member in getattr(module, table).items():
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen[id(member)] = member
                    yield dotted(path, name), member


_plain_getattr = Members.__getattr__
_KINDS: dict[str, tuple[Any, str]] = {
    "_parameters": (Parameter, "a Parameter"),
    "_buffers": (Tensor, "a Tensor"),
    "_modules": (Members, "a Module"),
}
