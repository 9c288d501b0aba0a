"""Calls a module with other tensors than its own."""

from typing import Any

from davy import Tensor
from davy.nn.modules.module import Module

__all__ = ["functional_call"]

_ABSENT = object()


def _with_ties(own: dict[str, Tensor], given: dict[str, Tensor]) -> dict[str, Tensor]:
    """`given`, and the same again for each other name of a tensor that it replaces."""
    chosen: dict[int, str] = {}
    for name in filter(own.__contains__, given):
        if given[first := chosen.setdefault(id(own[name]), name)] is not given[name]:
            raise ValueError(
                f"functional_call: {first} and {name} are tied, but were given different tensors"
            )
    return {name: given[chosen[id(tensor)]] for name, tensor in own.items() if id(tensor) in chosen} | given


def _place(module: Module, path: str) -> tuple[dict[str, Any], str]:
    """The dict in which the tensor at `path` is kept, and its key."""
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    if name in owner._modules or not isinstance(vars(owner).get(name), Tensor | None):
        raise TypeError(f"functional_call: {path} is no tensor")
    if isinstance(getattr(type(owner), name, None), property):
        raise TypeError(f"functional_call: {path} is computed; replace the tensors that it is computed from")
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((table for table in tables if name in table), vars(owner)), name


def functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with these tensors in place of its own. What it assigns comes back in the dict."""
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    given = _with_ties(own, parameters_and_buffers) if tie_weights else parameters_and_buffers
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: the keys {missing} are missing and {unexpected} unexpected")
    if stray := [path for path, tensor in given.items() if not isinstance(tensor, Tensor | None)]:
        raise TypeError(f"functional_call: {stray} must be tensors")
    places = {path: _place(module, path) for path in given}
    before = {path: table.get(name, _ABSENT) for path, (table, name) in places.items()}
    try:
        for path, (table, name) in places.items():
            table[name] = given[path]
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {})
    finally:
        for path in parameters_and_buffers:
            table, name = places[path]
            parameters_and_buffers[path] = table.get(name, given[path])
        for path, (table, name) in places.items():
            table[name] = before[path]
            if before[path] is _ABSENT:
                del table[name]
