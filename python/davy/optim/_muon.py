"""Muon (Jordan and others, 2024)."""

from collections.abc import Callable
from typing import Any

from davy import Tensor
from davy.optim._built_in import BuiltIn, zeros
from davy.optim.optimizer import ParamsT

__all__ = ["Muon"]


class Muon(BuiltIn):
    """For matrices: steps against the momentum, with its singular values moved near 1."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        for parameter in (each for group in self.param_groups for each in group["params"]):
            self._require(parameter.ndim == 2, "each parameter", "a matrix", f"the shape {parameter.shape}")

    def _check_options(self, options: dict[str, Any]) -> None:
        super()._check_options(options)
        rule, coefficients = options["adjust_lr_fn"], options["ns_coefficients"]
        self._require(rule in _RATE_FACTORS, "adjust_lr_fn", f"one of {list(_RATE_FACTORS)}", repr(rule))
        self._require(len(coefficients) == 3, "ns_coefficients", "three numbers", coefficients)
        self._require(options["ns_steps"] < 100, "ns_steps", "under 100", options["ns_steps"])

    def _update(self, group: dict[str, Any]) -> None:
        lr, momentum = float(group["lr"]), group["momentum"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            if parameter.is_complex():
                raise RuntimeError(f"Muon: parameters must be real, but one is {parameter.dtype}")
            state = self.state[parameter]
            state.update(state or zeros(parameter, "momentum_buffer"))
            mean = state["momentum_buffer"].lerp_(gradient, 1 - momentum)
            change = _orthogonalised(gradient.lerp(mean, momentum) if group["nesterov"] else mean, group)
            parameter.mul_(1 - lr * group["weight_decay"])
            parameter.sub_(change, alpha=lr * _RATE_FACTORS[group["adjust_lr_fn"]](*parameter.shape))


_RATE_FACTORS: dict[str | None, Callable[[int, int], float]] = {
    **dict.fromkeys([None, "original"], lambda rows, columns: max(1, rows / columns) ** 0.5),
    "match_rms_adamw": lambda rows, columns: 0.2 * max(rows, columns) ** 0.5,
    "spectral_unclamped": lambda rows, columns: (rows / columns) ** 0.5,
}


def _orthogonalised(matrix: Tensor, group: dict[str, Any]) -> Tensor:
    """Newton-Schulz iteration, in bfloat16 and on the smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    matrix = matrix.bfloat16()
    matrix = matrix / matrix.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
