"""Checkpoints that keep the results of chosen ops."""

import collections
import functools
import importlib

import pytest
from oracle import assert_same, check, check_raises, values

import davy

ARRAYS = values(2, 3, 4), values(4, 4), values(4)


def selective(lib, policy, function, *args, **options):
    module = importlib.import_module(f"{lib.__name__}.utils.checkpoint")
    contexts = functools.partial(module.create_selective_checkpoint_contexts, policy, **options)
    return module.checkpoint(function, *args, use_reentrant=False, context_fn=contexts)


def block(lib, x, weight, bias):
    functional = lib.nn.functional
    hidden = functional.dropout(functional.linear(x.sin(), weight, bias).tanh(), 0.3)
    scores = functional.dropout((hidden @ hidden.mT).softmax(-1), 0.3)
    return functional.layer_norm(scores @ hidden @ weight[:, 1:], [3]).exp()


def products(lib):
    return [lib.ops.aten.mm.default, lib.ops.aten.addmm.default, lib.ops.aten.bmm.default]


def test_results_and_gradients_are_pytorchs():
    check(lambda lib, *xs: selective(lib, products(lib), functools.partial(block, lib), *xs), *ARRAYS)


@pytest.mark.parametrize("mutable", [False, True])
@pytest.mark.parametrize("kept", ["", "mm addmm bmm", "dropout tanh", "_softmax native_layer_norm sin exp"])
def test_any_policy_gives_the_plain_derivatives(kept, mutable):
    def policy(context, op, *args, **kwargs):
        policies = davy.utils.checkpoint.CheckpointPolicy
        return policies.MUST_SAVE if op.__name__ in kept.split() else policies.PREFER_RECOMPUTE

    def program(lib, *xs):
        function = functools.partial(block, lib)
        return (
            selective(lib, policy, function, *xs, allow_cache_entry_mutation=mutable)
            if lib is davy
            else function(*xs)
        )

    check(program, *ARRAYS, order=2)


@pytest.mark.parametrize("region", ["plain", "autocast", "compile"])
def test_a_transformer_layer_with_every_result_kept(region):
    def program(keeps):
        davy.manual_seed(0)
        layer, x = davy.nn.TransformerEncoderLayer(4, 2, 8), davy.randn(3, 2, 4, requires_grad=True)
        run = functools.partial(selective, davy, lambda *args, **kwargs: True, layer) if keeps else layer
        with davy.autocast("cpu", enabled=region == "autocast"):
            y = davy.compile(run, disable=region != "compile")(x)
        return davy.autograd.grad((y * x).sum(), [x, *layer.parameters()]), davy.rand(2)

    assert_same(program(True), program(False), 1e-2 if region == "autocast" else 1e-4)


def test_only_the_other_ops_run_again():
    def calls_in_backward(policy):
        xs = [davy.from_numpy(array).requires_grad_() for array in ARRAYS]
        loss = selective(davy, policy, functools.partial(block, davy), *xs).sum()
        with davy.profiler.profile() as profile:
            loss.backward()
        return collections.Counter(event.name for event in profile.events())

    everything, some = calls_in_backward([]), calls_in_backward(products(davy))
    assert (everything["aten::linear"], some["aten::linear"]) == (1, 0)
    assert everything["aten::matmul"] - some["aten::matmul"] == 3
    assert everything["aten::tanh"] == some["aten::tanh"] > 0


def test_the_operand_of_a_kept_op_is_not_kept():
    def function(x, weight):
        operands.append(hidden := x.sin())
        return (hidden @ weight).tanh()

    operands, gradients = [], []
    for spoils in (False, True):
        x, weight = (davy.from_numpy(array).requires_grad_() for array in ARRAYS[:2])
        loss = selective(davy, products(davy), function, x, weight).sum()
        if spoils:
            operands[-1].data.zero_()
        gradients.append(davy.autograd.grad(loss, weight))
    assert_same(*gradients)


def test_a_write_to_a_kept_result():
    def program(lib, x):
        x.requires_grad_()
        selective(lib, products(lib), lambda x: (x @ x).add_(1).sin(), x).sum().backward()

    check_raises(program, values(3, 3), match="mutated")
    check_raises(lambda lib: selective(lib, [lib.mm], lambda: None))
    check_raises(lambda lib: selective(lib, 3, lambda: None))


def test_a_write_that_is_allowed():
    def program(lib, x):
        def function(x):
            return (x @ x).add_(1).sin()

        return (
            selective(lib, products(lib), function, x, allow_cache_entry_mutation=True)
            if lib is davy
            else function(x)
        )

    check(program, values(3, 3))
