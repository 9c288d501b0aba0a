"""Rectified Adam (Liu and others, 2020)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, average_squares, decayed, zeros
from davy.optim._functional import radam
from davy.optim.optimizer import ParamsT

__all__ = ["RAdam", "radam"]


class RAdam(Stepwise):
    """Adam that scales by the running squares only once there are enough of them to trust."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return zeros(parameter, "exp_avg", "exp_avg_sq")

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, (beta1, beta2) = decayed(weights, gradient, group), map(float, group["betas"])
        steps = state["step"].item()
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        squares = average_squares(state["exp_avg_sq"], gradient, beta2)
        rate, filled = float(group["lr"]) / (1 - beta1**steps), 1 - beta2**steps
        # The number of samples that the running squares amount to: in the long run, and now.
        most = 2 / (1 - beta2) - 1
        samples = most - 2 * steps * beta2**steps / filled
        if samples <= 5:
            weights.sub_(mean, alpha=rate)
            return
        trust = (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples)
        weights.addcdiv_(mean, squares.sqrt().add_(group["eps"]), value=-rate * (trust * filled) ** 0.5)
