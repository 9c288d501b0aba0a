"""Adam (Kingma and Ba, 2015)."""

from typing import Any

import davy
from davy import _C, Tensor
from davy.optim._built_in import BuiltIn, step_counter
from davy.optim._functional import adam
from davy.optim.optimizer import ParamsT

__all__ = ["Adam", "adam"]


class Adam(BuiltIn):
    """Steps against the running mean of the gradient, divided by its running root mean square."""

    _has_fused_step = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=tuple(betas),
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _update(self, group: dict[str, Any]) -> None:
        lr, (beta1, beta2), eps = float(group["lr"]), map(float, group["betas"]), group["eps"]
        decay, decoupled = group["weight_decay"], group["decoupled_weight_decay"]
        amsgrad, maximize = group["amsgrad"], group["maximize"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = self.state[parameter]
            if not state:
                moments = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * amsgrad
                state.update(
                    {"step": step_counter(beside=parameter)}
                    | {name: davy.zeros_like(parameter) for name in moments}
                )
            mean, square = state["exp_avg"], state["exp_avg_sq"]
            peak = state["max_exp_avg_sq"] if amsgrad else None
            _C._adam_step(
                parameter,
                gradient,
                mean,
                square,
                peak,
                state["step"],
                lr,
                beta1,
                beta2,
                eps,
                decay,
                decoupled,
                maximize,
            )
