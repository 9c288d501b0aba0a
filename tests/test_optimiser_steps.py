"""The native steps on unusual types and strides. `test_optim.py` covers the optimisers' options."""

import pytest
import torch
from oracle import assert_same, check, values

import davy

LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "transposed": lambda x: x.t().contiguous().t(),
    "gaps": lambda x: x[..., None].expand(*x.shape, 2).contiguous()[..., 0],
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "layouts",
    [("transposed", "transposed"), ("transposed", "contiguous"), ("gaps", "gaps"), ("contiguous", "gaps")],
)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {"amsgrad": True, "betas": (0.9, 0.9)}),
        ("Adagrad", {"lr_decay": 0.1}),
    ],
)
def test_any_type_and_strides(name, options, layouts, dtype):
    def program(torch, start, grads):
        parameter = LAYOUTS[layouts[0]](start)
        optimiser = getattr(torch.optim, name)([parameter], lr=0.1, **options)
        for grad in grads:
            parameter.grad = LAYOUTS[layouts[1]](grad)
            optimiser.step()
        return parameter, dict(sorted(optimiser.state[parameter].items()))

    check(program, values(4, 5, dtype=dtype), values(3, 4, 5, dtype=dtype), order=0)


@pytest.mark.parametrize(
    "squares", [lambda: davy.ones(2), lambda: davy.ones(3).double(), lambda: davy.ones(1).expand(3)]
)
def test_a_refused_step_changes_nothing(squares):
    parameter, step = davy.ones(3), davy.zeros(())
    with pytest.raises(RuntimeError):
        davy._C._adagrad_step(parameter, davy.ones(3), squares(), step, 0.1, 0, 0, 1e-8, False)
    assert_same([parameter, step], [torch.ones(3), torch.zeros(())])
