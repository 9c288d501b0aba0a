"""Schedules that rise and fall."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from davy.optim.lr_scheduler._base import LRScheduler, check_optimizer, per_group, require, saved_attributes
from davy.optim.optimizer import Optimizer


def _cosine(start: Any, end: Any, progress: float) -> Any:
    return end + (start - end) / 2 * (1 + math.cos(math.pi * progress))


def _line(start: Any, end: Any, progress: float) -> Any:
    return start + (end - start) * progress


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows a cosine down to `eta_min` in `T_0` epochs and starts again, `T_mult` times slower."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            require(isinstance(value, int) and value > 0, self, name, "a positive integer", value)
        require(isinstance(eta_min, int | float), self, "eta_min", "a number", eta_min)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one epoch, or jumps to `epoch`, which may have a fraction."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            epoch = epoch or 0
            require(epoch >= 0, self, "epoch", "0 or more", epoch)
            self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.last_epoch = math.floor(epoch)
        self._follow(self.get_lr)


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, against the rate."""

    def _prepare_momentum(self, optimizer: Optimizer, base: Any, peak: Any, last_epoch: int) -> None:
        self.optimizer, self.use_beta1 = optimizer, "betas" in optimizer.defaults
        rule, kind = "one with momentum or betas, unless cycle_momentum is False", type(optimizer).__name__
        require(self.use_beta1 or "momentum" in optimizer.defaults, self, "the optimiser", rule, kind)
        bases, peaks = (
            per_group(self, "base_momentum", base, optimizer),
            per_group(self, "max_momentum", peak, optimizer),
        )
        if last_epoch == -1:
            for group, low, high in zip(optimizer.param_groups, bases, peaks, strict=True):
                group.update(max_momentum=high, base_momentum=low)

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    """Moves the rate from `base_lr` to `max_lr` and back in straight lines, again and again (Smith, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float = 0.8,
        max_momentum: float = 0.9,
        last_epoch: int = -1,
    ) -> None:
        check_optimizer(self, optimizer)
        modes = ("triangular", "triangular2", "exp_range")
        require(mode in modes or scale_fn is not None, self, "mode", f"one of {modes}", mode)
        bases = per_group(self, "base_lr", base_lr, optimizer)
        self.max_lrs = per_group(self, "max_lr", max_lr, optimizer)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio, self.mode, self.gamma = step_size_up / self.total_size, mode, gamma
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self.optimizer, self._scale_fn_custom, self.cycle_momentum = optimizer, scale_fn, cycle_momentum
        if cycle_momentum:
            self._prepare_momentum(optimizer, base_momentum, max_momentum, last_epoch)
            self.base_momentums = per_group(self, "base_momentum", base_momentum, optimizer)
            self.max_momentums = per_group(self, "max_momentum", max_momentum, optimizer)
        self._set_rates(bases if last_epoch == -1 else [])
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        """The share of the full height that the cycle, or the step, of this number reaches."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return (
            self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1
        )

    def get_lr(self) -> list[Any]:
        cycles, steps = divmod(self.last_epoch, self.total_size)
        progress, peak = steps / self.total_size, self.step_ratio
        height = progress / peak if progress <= peak else (1 - progress) / (1 - peak)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=True
            ):
                self._set_momentum(group, _line(high, low, height))
        return [_line(low, high, height) for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": saved_attributes(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (attributes := state_dict["_scale_fn_custom"]) is not None:
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_WithMomentum):
    """Takes the rate up to `max_lr`, and then far below where it began (Smith and Topin, 2018)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        check_optimizer(self, optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        valid = all(isinstance(count, int) and count > 0 for count in counts)
        require(valid, self, "total_steps, or else epochs and steps_per_epoch,", "positive integers", counts)
        require(
            isinstance(pct_start, float) and 0 <= pct_start <= 1,
            self,
            "pct_start",
            "a float in [0, 1]",
            pct_start,
        )
        require(
            anneal_strategy in ("cos", "linear"),
            self,
            "anneal_strategy",
            "'cos' or 'linear'",
            anneal_strategy,
        )
        self.total_steps = total = math.prod(counts)
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        # The corners of the curve: a step, and the groups' entries that hold there.
        corners = [(0, "initial_lr", "max_momentum"), (pct_start * total - 1, "max_lr", "base_momentum")]
        corners += [(2 * pct_start * total - 2, "initial_lr", "max_momentum")] * three_phase
        corners += [(total - 1, "min_lr", "max_momentum")]
        keys = ("end_step", "start_lr", "end_lr", "start_momentum", "end_momentum")
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(keys, (end[0], start[1], end[1], start[2], end[2]), strict=True))
            for start, end in pairwise(corners)
        ]
        peaks = per_group(self, "max_lr", max_lr, optimizer)
        if cycle_momentum:
            self._prepare_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        for group, peak in zip(optimizer.param_groups, peaks if last_epoch == -1 else [], strict=False):
            group.update(
                initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor
            )
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, phases = self.last_epoch, self._schedule_phases
        require(step <= self.total_steps, self, "the number of steps", f"at most {self.total_steps}", step)
        index = next((at for at, phase in enumerate(phases) if step <= phase["end_step"]), len(phases) - 1)
        phase, start = phases[index], phases[index - 1]["end_step"] if index else 0
        progress = (step - start) / (phase["end_step"] - start)
        curve = _cosine if self._anneal_func_type == "cos" else _line

        def value(group: dict[str, Any], what: str) -> Any:
            return curve(group[phase[f"start_{what}"]], group[phase[f"end_{what}"]], progress)

        for group in self.optimizer.param_groups if self.cycle_momentum else []:
            self._set_momentum(group, value(group, "momentum"))
        return [value(group, "lr") for group in self.optimizer.param_groups]
