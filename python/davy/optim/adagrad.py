"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from typing import Any

import davy
from davy import _C, Tensor
from davy.optim._built_in import BuiltIn, step_counter
from davy.optim._functional import adagrad
from davy.optim.optimizer import ParamsT

__all__ = ["Adagrad", "adagrad"]


class Adagrad(BuiltIn):
    """Steps against the gradient, divided by the root of the sum of all its squares so far."""

    _has_fused_step = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        for group in self.param_groups:
            for parameter in group["params"]:
                self._start(parameter, group)

    def share_memory(self) -> None:
        """Moves the sums to memory that child processes share."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        start = group["initial_accumulator_value"]
        squares = davy.full_like(parameter, complex(start, start) if parameter.is_complex() else start)
        self.state[parameter] = {"step": step_counter(beside=parameter), "sum": squares}
        return self.state[parameter]

    def _update(self, group: dict[str, Any]) -> None:
        lr, lr_decay, decay = float(group["lr"]), group["lr_decay"], group["weight_decay"]
        eps, maximize = group["eps"], group["maximize"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is not None:
                state = self.state[parameter] or self._start(parameter, group)
                _C._adagrad_step(
                    parameter, gradient, state["sum"], state["step"], lr, lr_decay, decay, eps, maximize
                )
