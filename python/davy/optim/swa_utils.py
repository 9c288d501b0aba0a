"""Averages of a model's weights along its training (Izmailov and others, 2018)."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import davy
from davy import Tensor
from davy.nn import Module
from davy.nn.modules.batchnorm import _BatchNorm
from davy.optim.lr_scheduler._base import LRScheduler, per_group, require
from davy.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average = Callable[[Tensor, Tensor, Any], Tensor]
_AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """`average(old, new, count)` that weighs all models equally."""
    return _equal_shares


@davy.no_grad()
def _equal_shares(old: Tensor, new: Tensor, count: Any) -> Tensor:
    return old + (new - old) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """`average(old, new, count)` that keeps the share `decay` of the old."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of an average must be in [0, 1], but got {decay}")
    return davy.no_grad()(lambda old, new, count: decay * old + (1 - decay) * new)


def _in_place(average: _Average) -> _AverageInPlace:
    @davy.no_grad()
    def update(averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
        for old, new in zip(averages, latest, strict=True):
            old.copy_(average(old, new, count))

    return update


def get_swa_multi_avg_fn() -> _AverageInPlace:
    """As `get_swa_avg_fn`, for lists of tensors and in place."""
    return _in_place(_equal_shares)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageInPlace:
    """As `get_ema_avg_fn`, for lists of tensors and in place."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` whose parameters are the average of those that `update_parameters` has seen.

    Buffers are averaged too if `use_buffers`, and otherwise copied."""

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", davy.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @davy.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the present weights of `model` into the average."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        if len(ours) != len(theirs):
            raise ValueError(
                f"AveragedModel: the average has {len(ours)} tensors, but the model {len(theirs)}"
            )
        averaged = len(ours) if self.use_buffers else len(list(model.parameters()))
        averaged *= bool(self.n_averaged)
        if averaged:
            update = self.multi_avg_fn or _in_place(self.avg_fn or _equal_shares)
            # A function for lists may expect one dtype.
            for dtype in dict.fromkeys(tensor.dtype for tensor in ours[:averaged]):
                chosen = [at for at in range(averaged) if ours[at].dtype == dtype]
                update([ours[at] for at in chosen], [theirs[at] for at in chosen], self.n_averaged)
        for own, given in zip(ours[averaged:], theirs[averaged:], strict=True):
            own.copy_(given)
        self.n_averaged += 1


@davy.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Computes the running statistics of the model's batch norms anew, over all the batches of `loader`."""
    norms = [(module, module.momentum) for module in model.modules() if isinstance(module, _BatchNorm)]
    if not norms:
        return
    was_training = model.training
    try:
        for norm, _ in norms:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for norm, momentum in norms:
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` in `anneal_epochs` epochs, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        require(
            anneal_strategy in ("cos", "linear"),
            self,
            "anneal_strategy",
            "'cos' or 'linear'",
            anneal_strategy,
        )
        valid = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        require(valid, self, "anneal_epochs", "an integer of 0 or more", anneal_epochs)
        for group, rate in zip(
            optimizer.param_groups, per_group(self, "swa_lr", swa_lr, optimizer), strict=True
        ):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _left(self, steps: int) -> float:
        """The share of the way that is still to go."""
        progress = max(0, min(1, steps / self.anneal_epochs)) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * progress)) / 2 if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[Any]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        kept = now / before if before else 0
        return [
            group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in self.optimizer.param_groups
        ]
