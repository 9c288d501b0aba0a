"""Schedules that are made of others."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from davy.optim.lr_scheduler._base import LRScheduler, require
from davy.optim.lr_scheduler._plateau import ReduceLROnPlateau
from davy.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        require(schedulers, self, "schedulers", "at least one", schedulers)
        for part in schedulers:
            if not hasattr(part, "optimizer"):
                raise TypeError(f"{type(self).__name__} needs schedules, but got {type(part).__name__}")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, schedulers
        for number, part in enumerate(schedulers):
            name, kind = f"schedule {number}", type(part).__name__
            require(not isinstance(part, ReduceLROnPlateau), self, name, "one that needs no metric", kind)
            require(part.optimizer is self.optimizer, self, name, "of the same optimiser", kind)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            part.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps all of `schedulers`, in order."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        self._set_rates([])

    def step(self) -> None:  # type: ignore[override]
        for part in self._schedulers:
            part.step()
        self._set_rates([])


def _take_back_first_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Combined):
        for part in scheduler._schedulers:
            _take_back_first_step(part)
    else:
        scheduler.last_epoch -= 1


class SequentialLR(_Combined):
    """Follows each of `schedulers` in turn, and changes to the next at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        rule = f"one fewer than the {len(schedulers)} schedules"
        require(len(milestones) == len(schedulers) - 1, self, "milestones", rule, milestones)
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        # Each has taken its first step, though only the first should have.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        _take_back_first_step(self)
        schedulers[0]._initial_step()
        self._last_lr = schedulers[0].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        part = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            part._update_lr(0)
        else:
            part.step()
        self._last_lr = part.get_last_lr()
