"""The part of `Module` that writes and reads state dicts."""

import functools
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import davy
from davy import Tensor
from davy.nn.modules._hooked_call import Hook, Hooks
from davy.nn.modules._members import Members
from davy.nn.parameter import Parameter, is_lazy
from davy.utils.hooks import RemovableHandle, _add_hook

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
# In a module's metadata, this key asks for all the checks of loading and none of the writes.
_REHEARSAL = "rehearsal"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return (
                f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"
            )
        return "<All keys matched successfully>"


class _WrappedHook:
    """A load hook that may not want its module. PyTorch's pickles hold these."""

    def __init__(self, hook: Hook, module: object = None) -> None:
        # PyTorch needs `module` when it loads one of ours.
        self.hook, self.with_module, self.module = hook, module is not None, module

    def __call__(self, module: object, *args: Any) -> Any:
        return self.hook(module, *args) if self.with_module else self.hook(*args)


def _must_edit_in_place(hook: Hook, *args: Any) -> None:
    if hook(*args) is not None:
        raise RuntimeError(f"the hook {hook!r} must edit its argument in place and return None")


def _misfit(key: str, new: Any, held: Tensor, assign: bool) -> str | None:
    """Why `new` cannot be loaded into `held`, if it cannot."""
    if not isinstance(new, Tensor):
        return f"{key} must be a tensor, but is {type(new).__name__}"
    if is_lazy(new) or is_lazy(held):
        return None if is_lazy(new) and is_lazy(held) else f"{key} is uninitialised on one side only"
    # Old checkpoints hold scalars as vectors of one.
    if new.shape != held.shape and (new.shape, held.shape) != ((1,), ()):
        return f"size mismatch for {key}: {list(new.shape)} given, {list(held.shape)} in the model"
    if assign and held.requires_grad and not (new.is_floating_point() or new.is_complex()):
        return f"{key} requires gradients, which a tensor of {new.dtype} cannot have"
    if not assign and new.is_meta and not held.is_meta:
        return f"{key} is on the meta device, and has no values to load"
    return None


class Stateful(Members):
    _version = 1
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any picklable object in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Override this to take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before this module's entries are collected."""
        return _add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may edit the collected entries."""
        return self._register_state_dict_hook(functools.partial(_must_edit_in_place, hook))

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook` gets the module, then the arguments of `_load_from_state_dict`, before loading."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return _add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` may edit the lists of missing and unexpected keys."""
        return _add_hook(self._load_state_dict_post_hooks, hook)

    def _saved_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in [*self._parameters.items(), *self._buffers.items()]:
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_tensors():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """All parameters and persistent buffers by dotted name. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if (replacement := hook(self, destination, prefix, metadata)) is not None:
                destination = replacement
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module's own entries, not its children's. Libraries call and override it."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        assign, writes = (
            local_metadata.get("assign_to_params_buffers", False),
            _REHEARSAL not in local_metadata,
        )
        wanted: dict[str, Tensor | None] = dict(self._saved_tensors())
        if type(self).set_extra_state is not Stateful.set_extra_state:
            wanted[_EXTRA_STATE_KEY_SUFFIX] = None
        for name, held in wanted.items():
            if (key := prefix + name) not in state_dict:
                missing_keys.extend([key] if strict else [])
            elif held is not None and (problem := _misfit(key, state_dict[key], held, assign)):
                error_msgs.append(problem)
            elif writes:
                self._load_entry(name, held, state_dict[key], assign)
        for key in state_dict if strict else ():
            if key.startswith(prefix):
                name, dot, _ = key[len(prefix) :].partition(".")
                if self._modules.get(name) is None if dot else name not in wanted:
                    unexpected_keys.append(key)

    def _load_entry(self, name: str, held: Tensor | None, new: Any, assign: bool) -> None:
        if held is None:
            return self.set_extra_state(new)
        if is_lazy(held):
            return
        if new.shape != held.shape:
            new = new[0]
        if assign and isinstance(held, Parameter):
            adopted = new if isinstance(new, Parameter) else Parameter(new, requires_grad=False)
            setattr(self, name, adopted.requires_grad_(held.requires_grad))
        elif assign:
            setattr(self, name, new)
        else:
            if held.is_meta and not new.is_meta:
                warnings.warn(f"{name} is on the meta device and stays empty; pass assign=True", stacklevel=2)
            with davy.no_grad():
                held.copy_(new)

    def _loads_plainly(self) -> bool:
        """Whether no code of the user's takes part in deciding what this module loads."""
        built_in = type(self)._load_from_state_dict.__module__.startswith("davy.")
        return built_in and not self._load_state_dict_pre_hooks and not self._load_state_dict_post_hooks

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies `state_dict` in, or with `assign` adopts its tensors. `strict` demands equal keys.

        A state dict that does not fit changes nothing, unless load hooks or overrides are in play:
        what those do cannot be tried out beforehand.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict needs a mapping, but got {type(state_dict).__name__}")
        options = {"assign_to_params_buffers": assign}
        if all(module._loads_plainly() for module in self.modules()):
            self._load_all(state_dict, strict, options | {_REHEARSAL: True})
        return self._load_all(state_dict, strict, options)

    def _load_all(
        self, state_dict: Mapping[str, Any], strict: bool, options: dict[str, bool]
    ) -> _IncompatibleKeys:
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        problems: list[str] = []

        def visit(module: Stateful, entries: dict[str, Any], prefix: str) -> None:
            local = metadata.get(prefix[:-1], {}) | options
            module._load_from_state_dict(entries, prefix, local, True, *keys, problems)
            by_child: dict[str, dict[str, Any]] = {}
            for key, value in entries.items():
                name, dot, _ = key.removeprefix(prefix).partition(".")
                if dot and key.startswith(prefix):
                    by_child.setdefault(name, {})[key] = value
            for name, child in module._modules.items():
                if child is not None:
                    visit(child, by_child.get(name, {}), f"{prefix}{name}.")
            for hook in list(module._load_state_dict_post_hooks.values()):
                _must_edit_in_place(hook, module, keys)

        visit(self, OrderedDict(state_dict), "")
        for label, found in [("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)]:
            if strict and found:
                problems.insert(0, f"{label} key(s): " + ", ".join(f'"{key}"' for key in found))
        if problems:
            raise RuntimeError(
                "\n  ".join([f"the state dict does not fit {type(self).__name__}:", *problems])
            )
        return keys
