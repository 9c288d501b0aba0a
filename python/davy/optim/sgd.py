"""Stochastic gradient descent."""

from typing import Any

import davy
from davy import _C, Tensor
from davy.optim._built_in import BuiltIn
from davy.optim._functional import sgd
from davy.optim.optimizer import ParamsT

__all__ = ["SGD", "sgd"]


class SGD(BuiltIn):
    """Steps against the gradient or, with `momentum`, against a decaying sum of gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"SGD: nesterov needs momentum and no dampening, but got {momentum=}, {dampening=}"
            )
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )

    def _update(self, group: dict[str, Any]) -> None:
        lr, momentum, decay = float(group["lr"]), group["momentum"], float(group["weight_decay"])
        dampening, nesterov, maximize = group["dampening"], group["nesterov"], group["maximize"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            velocity = self.state[parameter].get("momentum_buffer") if momentum else None
            if first := bool(momentum) and velocity is None:
                velocity = davy.zeros_like(parameter)
            _C._sgd_step(
                parameter, gradient, velocity, lr, momentum, dampening, decay, nesterov, maximize, first
            )
            if first:
                self.state[parameter]["momentum_buffer"] = velocity
