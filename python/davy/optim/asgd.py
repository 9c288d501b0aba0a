"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, decayed, step_counter, zeros
from davy.optim._functional import asgd
from davy.optim.optimizer import ParamsT

__all__ = ["ASGD", "asgd"]


class ASGD(Stepwise):
    """Takes shrinking steps, and keeps in the state `ax` the mean of the weights since step `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return {"eta": step_counter(float(group["lr"])), "mu": step_counter(1), **zeros(parameter, "ax")}

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, lr, shrink = decayed(weights, gradient, group), float(group["lr"]), group["lambd"]
        steps, rate, share = (state[name].item() for name in ("step", "eta", "mu"))
        weights.mul_(1 - shrink * rate).sub_(gradient, alpha=rate)
        state["ax"].lerp_(weights, share)
        state["eta"].fill_(lr / (1 + shrink * lr * steps) ** group["alpha"])
        state["mu"].fill_(1 / max(1, steps - group["t0"]))
