"""Compares derivatives with finite differences. A complex number counts as its two real parts."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import davy
from davy import Tensor

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def _reals(tensor: Tensor) -> Tensor:
    """A flat copy in float64, on the CPU."""
    parts = davy.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    return parts.to("cpu", davy.float64, copy=True).reshape(-1)


def _shaped_as(reals: Tensor, like: Tensor) -> Tensor:
    numbers = davy.view_as_complex(reals.view(-1, 2)) if like.is_complex() else reals
    return numbers.view(like.shape).to(like)


@dataclasses.dataclass
class _Check:
    func: Callable[..., Any]
    inputs: tuple[Any, ...]
    eps: float
    atol: float
    rtol: float
    nondet_tol: float
    # With one, each Jacobian is probed in one random direction on either side, and not entry by entry.
    generator: davy.Generator | None

    def directions(self, like: Tensor) -> Tensor:
        """Unit vectors as rows."""
        count = len(_reals(like))
        if self.generator is None or count == 0:
            return davy.eye(count, dtype=davy.float64, device="cpu")
        row = davy.rand(1, count, dtype=davy.float64, device="cpu", generator=self.generator) + 0.5
        return row / row.norm()

    def outputs(self) -> list[Tensor]:
        return [output for output in _tuple(self.func(*self.inputs)) if _is_inexact(output)]

    def differences(self, x: Tensor, directions: Tensor) -> Iterator[list[Tensor]]:
        """For each direction, each output's slope. `x` itself moves, since `func` may hold it elsewhere."""
        original = x.detach().clone()
        for direction in directions:
            ends = []
            try:
                for step in (self.eps, -self.eps):
                    x.data.copy_(original + _shaped_as(direction * step, x))
                    ends.append([_reals(output) for output in self.outputs()])
            finally:
                x.data.copy_(original)
            yield [(above - below) / (2 * self.eps) for above, below in zip(*ends, strict=True)]

    def gradients(self, output: Tensor, leaves: list[Tensor], seed: Tensor) -> list[Tensor]:
        if not output.requires_grad:
            return [_reals(davy.zeros_like(x)) for x in leaves]
        seed = _shaped_as(seed, output)
        grads = davy.autograd.grad(output, leaves, seed, retain_graph=True, materialize_grads=True)
        return [_reals(grad) for grad in grads]

    def rows(self, index: int, output: Tensor, leaves: list[Tensor], seeds: Tensor) -> list[list[Tensor]]:
        """For each seed, each leaf's gradient."""
        rows = [self.gradients(output, leaves, seed.clone()) for seed in seeds]
        for seed, row in zip(seeds, rows, strict=True):
            again = self.gradients(output, leaves, seed.clone())
            if any(((a - b).abs() > self.nondet_tol).any() for a, b in zip(row, again, strict=True)):
                raise GradcheckError(
                    f"gradcheck: two backward passes from output {index} differ by more than "
                    f"nondet_tol={self.nondet_tol}"
                )
        if any((grad != 0).any() for grad in self.gradients(output, leaves, seeds.new_zeros(seeds.shape[1]))):
            raise GradcheckError(f"gradcheck: the derivative of output {index} is not scaled by its gradient")
        return rows

    def run(self) -> None:
        places = [place for place, x in enumerate(self.inputs) if _is_tracked(x)]
        leaves, outputs = [self.inputs[place] for place in places], self.outputs()
        steps = [self.directions(x) for x in leaves]
        slopes = [list(self.differences(x, own)) for x, own in zip(leaves, steps, strict=True)]
        # An output that is declared not differentiable is left out, unless all are.
        tracked = [(index, output) for index, output in enumerate(outputs) if output.requires_grad]
        for index, output in tracked or enumerate(outputs):
            seeds = self.directions(output)
            rows = self.rows(index, output, leaves, seeds)
            for at, place in enumerate(places):
                if not rows or not slopes[at]:
                    continue
                numerical = davy.stack([slope[index] for slope in slopes[at]])
                analytical = davy.stack([row[at] for row in rows]).T
                if self.generator is not None:
                    numerical, analytical = numerical @ seeds.T, steps[at] @ analytical
                if not ((analytical - numerical).abs() <= self.atol + self.rtol * numerical.abs()).all():
                    raise GradcheckError(
                        f"gradcheck: Jacobian mismatch for output {index} by input {place}\n"
                        f"finite differences:\n{numerical}\nbackward pass:\n{analytical}"
                    )


def _check_inputs(inputs: tuple[Any, ...]) -> None:
    if not any(map(_is_tracked, inputs)):
        raise ValueError("gradcheck: no input requires gradients, so there is nothing to check")
    for place, x in enumerate(inputs):
        if not _is_tracked(x):
            continue
        if x.dtype not in (davy.float64, davy.complex128):
            warnings.warn(f"gradcheck: input {place} is {x.dtype}, too coarse for differences", stacklevel=3)
        if any(size > 1 and stride == 0 for size, stride in zip(x.shape, x.stride(), strict=True)):
            raise RuntimeError(f"gradcheck: the elements of input {place} share addresses; clone() it first")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func` by those `inputs` that require them match central differences.

    `fast_mode` compares one random projection of each Jacobian. Each output is differentiated alone, so
    the others' gradients are always undefined, and the engine always gives a gradient its input's type.
    """
    if check_batched_grad or check_batched_forward_grad or check_forward_ad or not check_backward_ad:
        raise NotImplementedError("gradcheck: davy has neither forward-mode nor batched gradients to check")
    inputs = _tuple(inputs)
    _check_inputs(inputs)
    try:
        with davy.enable_grad():
            _Check(func, inputs, eps, atol, rtol, nondet_tol, davy.Generator() if fast_mode else None).run()
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck`, with its `options`, of the gradients of `func`: by the inputs and by `grad_outputs`."""
    inputs = _tuple(inputs)

    def tracked_outputs(*given: Any) -> list[Tensor]:
        return [output for output in _tuple(func(*given)) if _is_tracked(output)]

    def gradients(*arguments: Any) -> tuple[Tensor, ...]:
        given, seeds = arguments[: len(inputs)], arguments[len(inputs) :]
        leaves = [x for x in given if _is_tracked(x)]
        return davy.autograd.grad(
            tracked_outputs(*given), leaves, seeds, create_graph=True, allow_unused=True
        )

    def random_like(y: Tensor) -> Tensor:
        dtype = davy.complex128 if y.is_complex() else davy.float64
        where = {"dtype": dtype, "device": y.device, "noncontiguous": gen_non_contig_grad_outputs}
        from davy.testing import make_tensor

        return make_tensor(y.shape, low=-1, high=1, requires_grad=True, **where)  # type: ignore[arg-type]

    if grad_outputs is None:
        grad_outputs = [random_like(y) for y in tracked_outputs(*inputs)]
    modes = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradients, (*inputs, *_tuple(grad_outputs)), **options | modes)
