"""What the built-in optimisers share."""

from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor
from davy.optim.optimizer import Optimizer, ParamsT

_NOT_NEGATIVE = ("lr", "lr_decay", "momentum", "weight_decay", "eps", "initial_accumulator_value")


def step_counter(steps: float = 0.0) -> Tensor:
    return davy.full((), steps, dtype=davy.float32, device="cpu")


class FusedOptimizer(Optimizer):
    """Checks the options, and runs `_update` on each group.

    `foreach` and `fused` choose among implementations with equal results. There is one here, so
    they are only recorded.
    """

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        self._check_options(defaults)
        super().__init__(params, defaults)

    def _check_options(self, options: dict[str, Any]) -> None:
        for name in _NOT_NEGATIVE:
            if name in options and not float(options[name]) >= 0:
                raise ValueError(f"{type(self).__name__}: {name} must be 0 or more, but got {options[name]}")
        for name in ("differentiable", "capturable"):
            if options.get(name):
                raise NotImplementedError(f"{type(self).__name__}: {name}=True is unsupported")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            self._check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Checkpoints of older PyTorch versions lack some options, and count steps in a plain number.
        super().__setstate__(state)
        for group in self.param_groups:
            group.update(self.defaults | group)
        for kept in self.state.values():
            if "step" in kept:
                kept["step"] = step_counter(float(kept["step"]))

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
