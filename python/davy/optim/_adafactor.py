"""Adafactor (Shazeer and Stern, 2018)."""

from typing import Any

import davy
from davy import Tensor
from davy.optim._built_in import Stepwise, zeros
from davy.optim.optimizer import ParamsT

__all__ = ["Adafactor"]


class Adafactor(Stepwise):
    """Keeps only the row and column means of the squared gradients; steps in proportion to the weights."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )

    def _check_options(self, options: dict[str, Any]) -> None:
        super()._check_options(options)
        self._require(options["beta2_decay"] <= 0, "beta2_decay", "0 or less", options["beta2_decay"])
        self._require(options["d"] >= 1, "d", "1 or more", options["d"])
        valid = len(eps := options["eps"]) == 2 and (eps[0] or 0) >= 0 and eps[1] >= 0
        self._require(valid, "eps", "two numbers of 0 or more", eps)

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        if parameter.is_complex():
            raise RuntimeError(f"Adafactor: parameters must be real, but one is {parameter.dtype}")
        if parameter.ndim < 2:
            return zeros(parameter, "variance")
        *batch, rows, columns = parameter.shape
        return {
            "row_var": parameter.new_zeros(*batch, rows, 1),
            "col_var": parameter.new_zeros(*batch, 1, columns),
        }

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        lr, steps, (floor, least_size) = float(group["lr"]), state["step"].item(), group["eps"]
        floor = davy.finfo(weights.dtype).eps if floor is None else floor
        rate = _root_mean_square(weights).clamp(min=least_size) * min(lr, steps**-0.5)
        weights.mul_(1 - lr * group["weight_decay"])
        squares, share = gradient.square(), steps ** group["beta2_decay"]
        if weights.ndim < 2:
            variance = state["variance"].lerp_(squares, share)
        else:
            rows = state["row_var"].lerp_(squares.mean(-1, keepdim=True), share)
            columns = state["col_var"].lerp_(squares.mean(-2, keepdim=True), share)
            variance = rows * columns / rows.mean(-2, keepdim=True).clamp_(min=floor)
        change = variance.clamp(min=floor * floor).rsqrt_().mul_(gradient)
        weights.sub_(change.mul_(rate / (_root_mean_square(change) / group["d"]).clamp(min=1)))


def _root_mean_square(values: Tensor) -> Tensor:
    """As a tensor, since reading it would make a device wait."""
    return values.norm().double() / max(1, values.numel()) ** 0.5
