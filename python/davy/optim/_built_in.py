"""What the built-in optimisers share."""

from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor
from davy.optim.optimizer import Optimizer, ParamsT

_NOT_NEGATIVE = "lr lr_decay momentum momentum_decay weight_decay eps alpha initial_accumulator_value".split()


def step_counter(steps: float = 0.0, beside: Tensor | None = None) -> Tensor:
    """A fused step counts for itself, so its count lies `beside` a parameter that is on an accelerator."""
    device = "cpu" if beside is None or beside.is_meta else beside.device
    return davy.full((), steps, dtype=davy.float32, device=device)


class BuiltIn(Optimizer):
    """Checks the options, and runs `_update` on each group.

    `foreach` and `fused` choose among implementations with equal results. There is one here, so
    they are only recorded.
    """

    _has_fused_step = False

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        self._check_options(defaults)
        super().__init__(params, defaults)

    def _check_options(self, options: dict[str, Any]) -> None:
        for name in _NOT_NEGATIVE:
            if isinstance(value := options.get(name, 0), str):
                raise TypeError(f"{type(self).__name__}: {name} must be a number, but is the text {value!r}")
            if not isinstance(value, tuple | list):
                self._require(float(value) >= 0, name, "0 or more", value)
        if (betas := options.get("betas")) is not None:
            valid = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
            self._require(valid, "betas", "two numbers in [0, 1)", betas)
        for name in ("differentiable", "capturable"):
            if options.get(name):
                raise NotImplementedError(f"{type(self).__name__}: {name}=True is unsupported")

    def _require(self, holds: object, name: str, rule: str, value: object) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {rule}, but got {value}")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            self._check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Checkpoints of older PyTorch versions lack some options, and count steps in a plain number.
        super().__setstate__(state)
        for group in self.param_groups:
            group.update(self.defaults | group)
        for key, kept in self.state.items():
            if "step" in kept:
                beside = key if self._has_fused_step and isinstance(key, Tensor) else None
                kept["step"] = step_counter(float(kept["step"]), beside)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with davy.enable_grad():
                loss = closure()
        with davy.no_grad():
            for group in self.param_groups:
                self._update(group)
        return loss

    def _update(self, group: dict[str, Any]) -> None:
        raise NotImplementedError


def as_real(tensor: Tensor) -> Tensor:
    return davy.view_as_real(tensor) if tensor.is_complex() else tensor


class Stepwise(BuiltIn):
    """An optimiser whose rule for one parameter is written in ops. A complex number is two real ones."""

    def _update(self, group: dict[str, Any]) -> None:
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            state = self.state[parameter]
            if not state:
                state.update({"step": step_counter()} | self._start(parameter, group))
            state["step"] += 1
            gradient = as_real(-gradient if group["maximize"] else gradient)
            kept = {name: as_real(value) for name, value in state.items() if isinstance(value, Tensor)}
            self._move(as_real(parameter), gradient, kept, group)

    def _start(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        """The state before the first step, but for the count of steps."""
        raise NotImplementedError

    def _move(
        self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]
    ) -> None:
        raise NotImplementedError


def zeros(parameter: Tensor, *names: str) -> dict[str, Tensor]:
    return {name: davy.zeros_like(parameter) for name in names}


def decayed(weights: Tensor, gradient: Tensor, group: dict[str, Any]) -> Tensor:
    """Applies weight decay, to the weights themselves if it is decoupled, and returns the gradient."""
    if not (decay := group["weight_decay"]):
        return gradient
    if group.get("decoupled_weight_decay"):
        weights.mul_(1 - float(group["lr"]) * decay)
        return gradient
    return gradient.add(weights, alpha=decay)


def average_squares(average: Tensor, values: Tensor, memory: float) -> Tensor:
    """Moves a running mean of squares in place."""
    return average.mul_(memory).addcmul_(values, values, value=1 - memory)
