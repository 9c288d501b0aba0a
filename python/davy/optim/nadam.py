"""Adam with Nesterov momentum (Dozat, 2016)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, average_squares, decayed, step_counter, zeros
from davy.optim._functional import nadam
from davy.optim.optimizer import ParamsT

__all__ = ["NAdam", "nadam"]


class NAdam(Stepwise):
    """Adam that looks one step of momentum ahead, under a momentum that warms up."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        return {"mu_product": step_counter(1), **zeros(parameter, "exp_avg", "exp_avg_sq")}

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, (beta1, beta2) = decayed(weights, gradient, group), map(float, group["betas"])
        lr, steps = float(group["lr"]), state["step"].item()
        now, ahead = (beta1 * (1 - 0.5 * 0.96 ** (at * group["momentum_decay"])) for at in (steps, steps + 1))
        so_far = state["mu_product"].mul_(now).item()
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        squares = average_squares(state["exp_avg_sq"], gradient, beta2)
        scale = squares.div(1 - beta2**steps).sqrt_().add_(group["eps"])
        weights.addcdiv_(gradient, scale, value=-lr * (1 - now) / (1 - so_far))
        weights.addcdiv_(mean, scale, value=-lr * ahead / (1 - so_far * ahead))
