"""Limited-memory BFGS (Nocedal and Wright, section 7.2)."""

from collections.abc import Callable
from typing import Any

import davy
from davy import Tensor
from davy.optim._built_in import BuiltIn, as_real
from davy.optim._line_search import LineSearch, Point
from davy.optim.optimizer import ParamsT

__all__ = ["LBFGS"]

# A pair of steps that shows less curvature than this would spoil the estimate.
_LEAST_CURVATURE = 1e-10


class LBFGS(BuiltIn):
    """Takes up to `max_iter` quasi-Newton steps for each call of `step`, on one group of parameters."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
            maximize=maximize,
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._require(not self.param_groups, "the parameters", "in one group", "a second")
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, float, Tensor]:
        """What the closure returns, and the loss to be minimised with its gradient as one vector."""
        with davy.enable_grad():
            result = closure()
        parts = [davy.zeros_like(each) if each.grad is None else each.grad for each in self._params]
        gradient = davy.cat([as_real(part).reshape(-1) for part in parts])
        if self.param_groups[0]["maximize"]:
            return result, -float(result), gradient.neg_()
        return result, float(result), gradient

    def _advance(self, direction: Tensor, distance: float) -> None:
        weights = [as_real(each) for each in self._params]
        for each, part in zip(weights, direction.split([each.numel() for each in weights]), strict=True):
            each.add_(part.view(each.shape), alpha=distance)

    def _direction(self, state: dict[str, Any], gradient: Tensor) -> Tensor:
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            return -gradient
        size = self.param_groups[0]["history_size"]
        change, step = gradient - state["prev_flat_grad"], state["d"] * state["t"]
        if (curvature := change.dot(step)) > _LEAST_CURVATURE:
            for name, value in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature)):
                state[name] = [*state[name], value][-size:]
            state["H_diag"] = curvature / change.dot(change)
        history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
        direction, shares = -gradient, []
        for change, step, weight in reversed(history):
            shares.append(float(step.dot(direction)) * weight)
            direction.sub_(change, alpha=shares[-1])
        direction *= state["H_diag"]
        for change, step, weight in history:
            direction.add_(step, alpha=shares.pop() - float(change.dot(direction)) * weight)
        return direction

    def _search(
        self, closure: Callable[[], Any], direction: Tensor, start: Point, guess: float, budget: int
    ) -> tuple[Point, int]:
        origin = [each.clone() for each in self._params]

        def probe(distance: float) -> Point:
            self._advance(direction, distance)
            try:
                _, loss, gradient = self._evaluate(closure)
            finally:
                for each, old in zip(self._params, origin, strict=True):
                    each.copy_(old)
            return Point(distance, loss, float(gradient.dot(direction)), gradient)

        search = LineSearch(probe, start, float(direction.abs().max()), budget)
        return search.run(guess), search.evaluations

    @davy.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """`closure` clears the gradients, computes them and returns the loss. Gives its first result."""
        options, state = self.param_groups[0], self.state[self._params[0]]
        lr, method, tolerance = float(options["lr"]), options["line_search_fn"], options["tolerance_change"]
        if method not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be 'strong_wolfe' or None, but got {method!r}")
        first, loss, gradient = self._evaluate(closure)
        state.update(func_evals=state.get("func_evals", 0) + 1, n_iter=state.get("n_iter", 0))
        limit = state["func_evals"] - 1 + options["max_eval"]
        for left in reversed(range(options["max_iter"])):
            if gradient.abs().max() <= options["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction = self._direction(state, gradient)
            distance = lr * min(1, 1 / float(gradient.abs().sum())) if state["n_iter"] == 1 else lr
            state.update(d=direction, t=distance, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := float(gradient.dot(direction))) > -tolerance:
                break
            evaluations = 0
            if method is not None:
                start, budget = Point(0, loss, slope, gradient), limit - state["func_evals"]
                (state["t"], loss, _, gradient), evaluations = self._search(
                    closure, direction, start, distance, budget
                )
            self._advance(direction, state["t"])
            if method is None and left:
                (_, loss, gradient), evaluations = self._evaluate(closure), 1
            state["func_evals"] += evaluations
            is_still = direction.abs().max() * abs(state["t"]) <= tolerance
            if state["func_evals"] >= limit or is_still or abs(loss - state["prev_loss"]) < tolerance:
                break
        return first
