"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from typing import Any

import davy
from davy import Tensor
from davy.optim._built_in import Stepwise, zeros
from davy.optim._functional import rprop
from davy.optim.optimizer import ParamsT

__all__ = ["Rprop", "rprop"]


class Rprop(Stepwise):
    """Gives each weight a step size that grows while its gradient keeps its sign, and else shrinks."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )

    def _check_options(self, options: dict[str, Any]) -> None:
        super()._check_options(options)
        shrink, grow = options["etas"]
        self._require(0 < shrink < 1 < grow, "etas", "a factor in (0, 1) and one above 1", options["etas"])

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        size = float(group["lr"])
        sizes = davy.full_like(parameter, complex(size, size) if parameter.is_complex() else size)
        return {**zeros(parameter, "prev"), "step_size": sizes}

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        (shrink, grow), agreement = group["etas"], gradient * state["prev"]
        flipped = agreement < 0
        factors = davy.ones_like(weights).masked_fill_(agreement > 0, grow).masked_fill_(flipped, shrink)
        sizes = state["step_size"].mul_(factors).clamp_(*group["step_sizes"])
        # After a flip the weight rests for a step.
        weights.addcmul_(state["prev"].copy_(gradient).masked_fill_(flipped, 0).sign(), sizes, value=-1)
