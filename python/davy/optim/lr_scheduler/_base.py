"""The base class of schedules."""

import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from davy import Tensor
from davy.optim.optimizer import Optimizer


def _snapshot(rate: Any) -> Any:
    return rate.clone() if isinstance(rate, Tensor) else rate


class LRScheduler:
    """Subclass it and define `get_lr`. A `last_epoch` other than -1 resumes a schedule."""

    _get_lr_called_within_step = False
    _is_initial = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        check_optimizer(self, optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"to resume at {last_epoch=}, parameter group {number} needs an 'initial_lr'")
            group.setdefault("initial_lr", _snapshot(group["lr"]))
        self.optimizer = optimizer
        self.base_lrs = [_snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[Any]:
        """Computes each group's rate for `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr()")

    def get_last_lr(self) -> list[Any]:
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one epoch, or jumps to `epoch`."""
        is_first = self._step_count == 1 and self.last_epoch >= 0
        if is_first and not getattr(self.optimizer, "_opt_called", False):
            warnings.warn(
                "lr_scheduler.step() was called before optimizer.step(), which skips the first rate",
                stacklevel=2,
            )
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._follow(self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr))

    def _follow(self, compute: Callable[[], list[Any]]) -> None:
        self._get_lr_called_within_step = True
        try:
            rates = compute()
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(rates)

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = group["lr"].fill_(float(rate)) if isinstance(group["lr"], Tensor) else rate
        self._last_lr = [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _scaled(self, factor: float) -> list[Any]:
        """The present rates times `factor`, which a resumed optimiser has already seen at the start."""
        return [group["lr"] * (1 if self._is_initial else factor) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


def per_group(scheduler: object, name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """An argument that is either one value for all parameter groups, or a list."""
    groups = len(optimizer.param_groups)
    if not isinstance(value, list | tuple):
        return [_snapshot(value) for _ in range(groups)]
    if len(value) != groups:
        raise ValueError(f"{type(scheduler).__name__}: {name} has {len(value)} values for {groups} groups")
    return [_snapshot(each) for each in value]


def require(holds: object, scheduler: object, name: str, rule: str, value: object) -> None:
    if not holds:
        raise ValueError(f"{type(scheduler).__name__}: {name} must be {rule}, but got {value!r}")


def check_optimizer(scheduler: object, optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(scheduler).__name__} needs an Optimizer, but got {type(optimizer).__name__}")


def saved_attributes(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object, and nothing of a plain function."""
    return None if function is None or isinstance(function, types.FunctionType) else dict(vars(function))
