"""Adamax (Kingma and Ba, 2015)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, decayed, zeros
from davy.optim._functional import adamax
from davy.optim.optimizer import ParamsT

__all__ = ["Adamax", "adamax"]


class Adamax(Stepwise):
    """Adam, with a decaying maximum of the gradient in place of its root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return zeros(parameter, "exp_avg", "exp_inf")

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, (beta1, beta2) = decayed(weights, gradient, group), map(float, group["betas"])
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        peak = state["exp_inf"].mul_(beta2).clamp_(min=gradient.abs().add_(group["eps"]))
        weights.addcdiv_(mean, peak, value=-float(group["lr"]) / (1 - beta1 ** state["step"].item()))
