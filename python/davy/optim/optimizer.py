"""The base class of optimisers: parameter groups, state and hooks."""

import contextlib
import contextvars
import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from davy import _C, Tensor
from davy.nn.modules._hooked_call import Hook, Hooks
from davy.nn.modules.module import _clear_gradient
from davy.utils.hooks import RemovableHandle, _add_hook

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]

# As a default, it makes every parameter group give its own value.
required = object()

_HOOK_TABLES = [
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
]

# Called before any optimiser's step. Through these, `export` finds the state that a step writes.
_step_watchers: list[Callable[["Optimizer"], None]] = []
_before_every_step: Hooks = OrderedDict()
_after_every_step: Hooks = OrderedDict()
_keeps_dtype = contextvars.ContextVar("keeps_dtype", default=False)


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_pre_hook`, for every optimiser. It runs before their own hooks."""
    return _add_hook(_before_every_step, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """As `Optimizer.register_step_post_hook`, for every optimiser. It runs after their own hooks."""
    return _add_hook(_after_every_step, hook)


@contextlib.contextmanager
def preserve_state_dtype_on_load(preserve_dtype: bool = True) -> Iterator[None]:
    """Within it, `load_state_dict` leaves the state's tensors in the dtype that they were saved in."""
    token = _keeps_dtype.set(preserve_dtype)
    try:
        yield
    finally:
        _keeps_dtype.reset(token)


def _step_on_device(step: Callable[..., Any], optimizer: "Optimizer", /, *args: Any, **kwargs: Any) -> Any:
    """Takes a step, and then starts the ops that wait for the xla device."""
    state = vars(optimizer).get("state", {})
    known = len(state)
    loss = step(optimizer, *args, **kwargs)
    try:
        # State that a failed step made has no values, so such a step is seen to its end.
        _C._xla_sync(len(state) > known)
    except Exception:
        for key in list(state)[known:]:
            del state[key]
        raise
    return loss


def _with_step_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: "Optimizer", /, *args: Any, **kwargs: Any) -> Any:
        vars(self)["_opt_called"] = True  # for the schedulers' warning
        for watcher in tuple(_step_watchers):
            watcher(self)
        is_outermost = type(self).step is hooked
        take = functools.partial(_step_on_device, step) if is_outermost and _C._xla_is_running() else step
        # A subclass's call of `super().step()` is no second step, and wrappers often skip `__init__`.
        before, after = (vars(self).get(table, {}) for table in _HOOK_TABLES[:2])
        if not (before or after or _before_every_step or _after_every_step) or not is_outermost:
            return take(self, *args, **kwargs)
        args = (self, *args)
        for hook in [*_before_every_step.values(), *before.values()]:
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        loss = take(*args, **kwargs)
        for hook in [*after.values(), *_after_every_step.values()]:
            hook(self, args, kwargs)
        return loss

    return hooked


def _fitted(value: Any, parameter: Tensor, key: object = None) -> Any:
    """A copy of some saved state, with its floating tensors in `parameter`'s dtype."""
    if isinstance(value, Tensor):
        if key == "step":
            return value.detach().clone()
        dtype = parameter.dtype if parameter.is_floating_point() and not _keeps_dtype.get() else value.dtype
        return value.detach().to(parameter.device, dtype, copy=True)
    if isinstance(value, dict):
        return {key: _fitted(item, parameter, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_fitted(item, parameter) for item in value)
    return value


class Optimizer:
    """Holds groups of parameters, each with its own options, and a dict of state for each parameter."""

    _optimizer_step_pre_hooks: Hooks
    _optimizer_step_post_hooks: Hooks
    _optimizer_state_dict_pre_hooks: Hooks
    _optimizer_state_dict_post_hooks: Hooks
    _optimizer_load_state_dict_pre_hooks: Hooks
    _optimizer_load_state_dict_post_hooks: Hooks

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _with_step_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                f"{type(self).__name__} takes an iterable of tensors or dicts, but got one tensor"
            )
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{type(self).__name__} got an empty parameter list")
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        vars(self).update({table: OrderedDict() for table in _HOOK_TABLES})
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds `{"params": ..., option: value}`; the options that it lacks take their defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, but got {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must come in a fixed order, which a set lacks; use a list")
        entries = [given] if isinstance(given, Tensor) else list(given)
        names = [entry[0] for entry in entries if isinstance(entry, tuple)]
        parameters = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        self._check_new(parameters, names)
        if lacking := [name for name, value in (self.defaults | param_group).items() if value is required]:
            raise ValueError(f"a parameter group must set {', '.join(lacking)}")
        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        for name, value in self.defaults.items():
            param_group.setdefault(name, value)
        self.param_groups.append(param_group)

    def _check_new(self, parameters: list[Any], names: list[str]) -> None:
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"only tensors can be optimised, but got {type(parameter).__name__}")
            if not (parameter.is_leaf or parameter.retains_grad):
                raise ValueError(f"a non-leaf tensor cannot be optimised, but one has {parameter.grad_fn}")
        was_named = {"param_names" in group for group in self.param_groups if group["params"]}
        if parameters and (len(names) not in (0, len(parameters)) or was_named - {bool(names)}):
            raise ValueError("either all of an optimiser's parameters have names, or none")
        new = set(map(id, parameters))
        if any(id(old) in new for group in self.param_groups for old in group["params"]):
            raise ValueError("a parameter cannot be in more than one parameter group")
        if len(new) < len(parameters):
            warnings.warn("a parameter is listed twice in its group, and will be updated twice", stacklevel=4)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters. `closure`, if given, first computes the gradients; its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} defines no step()")

    def _cuda_graph_capture_health_check(self) -> None:
        """Optimisers that are modelled on PyTorch's call it. On a CPU there is nothing to check."""

    _accelerator_graph_capture_health_check = _cuda_graph_capture_health_check

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                _clear_gradient(parameter, set_to_none)

    def state_dict(self) -> StateDict:
        """The options and the state, with each parameter replaced by its position."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        positions: dict[int, int] = {}
        for position, parameter in enumerate(p for group in self.param_groups for p in group["params"]):
            positions.setdefault(id(parameter), position)
        groups = [
            {name: value for name, value in group.items() if name != "params"}
            | {"params": [positions[id(parameter)] for parameter in group["params"]]}
            for group in self.param_groups
        ]
        state = {
            positions[id(key)] if isinstance(key, Tensor) else key: kept for key, kept in self.state.items()
        }
        return self._through(self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Takes a copy of what `state_dict()` gave, for the same parameters in the same order."""
        saved = self._through(self._optimizer_load_state_dict_pre_hooks, dict(state_dict))
        groups = copy.deepcopy(saved["param_groups"])
        theirs, ours = ([len(group["params"]) for group in side] for side in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"the saved parameter groups have the sizes {theirs}, but the optimiser's {ours}"
            )
        parameters: dict[int, Tensor] = {}
        for loaded, present in zip(groups, self.param_groups, strict=True):
            parameters.update(zip(loaded["params"], present["params"], strict=True))
            loaded["params"] = present["params"]
            if "param_names" in present:
                loaded.setdefault("param_names", present["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, kept in saved["state"].items():
            state[parameters.get(key, key)] = _fitted(kept, parameters[key]) if key in parameters else kept
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def _through(self, hooks: Hooks, state_dict: StateDict) -> StateDict:
        for hook in list(hooks.values()):
            if (replacement := hook(self, state_dict)) is not None:
                state_dict = replacement
        return state_dict

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(optimizer, args, kwargs)` runs before each step, and may return other `(args, kwargs)`."""
        return _add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({table: OrderedDict() for table in _HOOK_TABLES} | vars(self) | state)

    def __repr__(self) -> str:
        groups = "".join(
            f"\nParameter Group {number}\n"
            + "".join(f"    {name}: {group[name]}\n" for name in sorted(group) if name != "params")
            for number, group in enumerate(self.param_groups)
        )
        return f"{type(self).__name__} ({groups})"
