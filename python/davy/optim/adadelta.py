"""Adadelta (Zeiler, 2012)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, average_squares, decayed, zeros
from davy.optim._functional import adadelta
from davy.optim.optimizer import ParamsT

__all__ = ["Adadelta", "adadelta"]


class Adadelta(Stepwise):
    """Scales the gradient by the ratio of the running sizes of past steps and past gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )

    def _check_options(self, options: dict[str, Any]) -> None:
        super()._check_options(options)
        self._require(0 <= options["rho"] <= 1, "rho", "in [0, 1]", options["rho"])

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return zeros(parameter, "square_avg", "acc_delta")

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, rho, eps = decayed(weights, gradient, group), group["rho"], group["eps"]
        scale = average_squares(state["square_avg"], gradient, rho).add(eps).sqrt_()
        change = state["acc_delta"].add(eps).sqrt_().div_(scale).mul_(gradient)
        average_squares(state["acc_delta"], change, rho)
        weights.sub_(change, alpha=float(group["lr"]))
