"""One step of each optimiser, on lists of tensors that the caller keeps.

The options are the keywords of the optimiser's class, with pairs split up, as in `beta1` and `beta2`.
"""

from collections.abc import Sequence
from typing import Any

import davy
from davy import Tensor

_Tensors = Sequence[Tensor]
_PAIRS = {
    "betas": ("beta1", "beta2"),
    "etas": ("etaminus", "etaplus"),
    "step_sizes": ("step_size_min", "step_size_max"),
}
# These describe the tensors, or choose among implementations with equal results.
_HINTS = ("foreach", "fused", "has_complex", "has_sparse_grad")


def _step(
    kind: str, params: _Tensors, grads: _Tensors, options: dict[str, Any], **state: Sequence[Tensor | None]
) -> list[dict[str, Tensor]]:
    """Lends the tensors to an optimiser for one step, and gives its state for each parameter."""
    for name in ("grad_scale", "found_inf"):
        if options.pop(name, None) is not None:
            raise NotImplementedError(f"{kind.lower()}: {name} is unsupported; unscale the gradients first")
    for name, parts in _PAIRS.items():
        if all(part in options for part in parts):
            options[name] = tuple(options.pop(part) for part in parts)
    for name, tensors in {"grad": grads, **state}.items():
        if len(tensors) != len(params):
            raise ValueError(f"{kind.lower()}: {len(params)} parameters have {len(tensors)} of {name}")
    options = {name: value for name, value in options.items() if name not in _HINTS}
    optimiser = getattr(davy.optim, kind)([{"params": []}], **options)
    (group,) = optimiser.param_groups
    for index, (parameter, gradient) in enumerate(zip(params, grads, strict=True)):
        group["params"].append(lent := parameter.detach())
        lent.grad = gradient
        optimiser.state[lent] = {name: tensors[index] for name, tensors in state.items()}
    with davy.no_grad():
        optimiser._update(group)
    return [optimiser.state[lent] for lent in group["params"]]


def sgd(
    params: _Tensors, d_p_list: _Tensors, momentum_buffer_list: list[Tensor | None], **options: Any
) -> None:
    """One step of `SGD`. A momentum buffer that is `None` is made, and put in its list."""
    state = {"momentum_buffer": momentum_buffer_list} if options.get("momentum") else {}
    kept = _step("SGD", params, d_p_list, options, **state)
    if state:
        momentum_buffer_list[:] = [own["momentum_buffer"] for own in kept]


def adam(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_avg_sqs: _Tensors,
    max_exp_avg_sqs: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `Adam`."""
    peaks = {"max_exp_avg_sq": max_exp_avg_sqs} if options.get("amsgrad") else {}
    _step("Adam", params, grads, options, exp_avg=exp_avgs, exp_avg_sq=exp_avg_sqs, step=state_steps, **peaks)


def adamw(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_avg_sqs: _Tensors,
    max_exp_avg_sqs: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `AdamW`."""
    state = exp_avgs, exp_avg_sqs, max_exp_avg_sqs, state_steps
    adam(params, grads, *state, decoupled_weight_decay=True, **options)


def adadelta(
    params: _Tensors,
    grads: _Tensors,
    square_avgs: _Tensors,
    acc_deltas: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `Adadelta`."""
    _step("Adadelta", params, grads, options, square_avg=square_avgs, acc_delta=acc_deltas, step=state_steps)


def adagrad(
    params: _Tensors, grads: _Tensors, state_sums: _Tensors, state_steps: _Tensors, **options: Any
) -> None:
    """One step of `Adagrad`."""
    _step("Adagrad", params, grads, options, sum=state_sums, step=state_steps)


def adamax(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_infs: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `Adamax`."""
    _step("Adamax", params, grads, options, exp_avg=exp_avgs, exp_inf=exp_infs, step=state_steps)


def asgd(
    params: _Tensors,
    grads: _Tensors,
    axs: _Tensors,
    mus: _Tensors,
    etas: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `ASGD`."""
    _step("ASGD", params, grads, options, ax=axs, mu=mus, eta=etas, step=state_steps)


def nadam(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_avg_sqs: _Tensors,
    mu_products: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `NAdam`."""
    moments = {"exp_avg": exp_avgs, "exp_avg_sq": exp_avg_sqs}
    _step("NAdam", params, grads, options, mu_product=mu_products, step=state_steps, **moments)


def radam(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_avg_sqs: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `RAdam`."""
    _step("RAdam", params, grads, options, exp_avg=exp_avgs, exp_avg_sq=exp_avg_sqs, step=state_steps)


def rmsprop(
    params: _Tensors,
    grads: _Tensors,
    square_avgs: _Tensors,
    grad_avgs: _Tensors,
    momentum_buffer_list: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `RMSprop`."""
    optional = {"grad_avg": grad_avgs} if options.get("centered") else {}
    optional |= {"momentum_buffer": momentum_buffer_list} if options.get("momentum") else {}
    _step("RMSprop", params, grads, options, square_avg=square_avgs, step=state_steps, **optional)


def rprop(
    params: _Tensors,
    grads: _Tensors,
    prevs: _Tensors,
    step_sizes: _Tensors,
    state_steps: _Tensors,
    **options: Any,
) -> None:
    """One step of `Rprop`."""
    _step("Rprop", params, grads, options, prev=prevs, step_size=step_sizes, step=state_steps)
