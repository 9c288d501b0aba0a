"""RMSprop (Hinton, 2012; centred as in Graves, 2013)."""

from typing import Any

from davy import Tensor
from davy.optim._built_in import Stepwise, average_squares, decayed, zeros
from davy.optim._functional import rmsprop
from davy.optim.optimizer import ParamsT

__all__ = ["RMSprop", "rmsprop"]


class RMSprop(Stepwise):
    """Steps against the gradient, divided by its running root mean square or, if `centered`, deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        optional = {"momentum_buffer": group["momentum"] > 0, "grad_avg": group["centered"]}
        return zeros(parameter, "square_avg", *(name for name, wanted in optional.items() if wanted))

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        gradient, lr = decayed(weights, gradient, group), float(group["lr"])
        spread = average_squares(state["square_avg"], gradient, group["alpha"])
        if group["centered"]:
            mean = state["grad_avg"].lerp_(gradient, 1 - group["alpha"])
            spread = spread.addcmul(mean, mean, value=-1)
        scale = spread.sqrt().add_(group["eps"])
        if group["momentum"] > 0:
            weights.sub_(state["momentum_buffer"].mul_(group["momentum"]).addcdiv_(gradient, scale), alpha=lr)
        else:
            weights.addcdiv_(gradient, scale, value=-lr)
