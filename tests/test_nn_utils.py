"""Parametrisations, pruning, fusion and the other tools of `nn.utils`, against PyTorch."""

import copy
import pickle

import pytest
import torch.nn.utils.prune
from oracle import assert_same, check, check_raises

import davy
import davy.nn.utils.prune

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def names(lib):
    utils = lib.nn.utils
    tools = dict(U=utils, P=utils.parametrize, Z=utils.parametrizations, prune=utils.prune, lib=lib)
    return {**vars(lib.nn), **tools}


def train(lib, layer, shape=(2, 4)):
    seen, optimiser = [repr(layer)], lib.optim.SGD(layer.parameters(), 0.1)
    for training in (True, True, False):
        optimiser.zero_grad()
        outputs = [layer.train(training)(lib.randn(shape)) for _ in range(2)]
        sum((output * lib.rand(output.shape)).sum() for output in outputs).backward()
        optimiser.step()
        seen += [outputs, copy.deepcopy(layer.state_dict()), dict(layer.state_dict()._metadata)]
    return seen


ORTHOGONAL = [
    f"Z.orthogonal(Linear(4,{rows}),'weight',{kind!r},use_trivialization={turned})"
    for rows in (3, 4, 6)
    for kind in (None, "cayley", "matrix_exp")
    for turned in (True, False)
]


@pytest.mark.parametrize(
    ("text", "undo"),
    [
        *((f"U.weight_norm(Linear(4,3),dim={dim})", "U.remove_weight_norm(m)") for dim in (0, 1, None)),
        ("U.spectral_norm(Linear(4,3),n_power_iterations=2)", "U.remove_spectral_norm(m)"),
        ("U.spectral_norm(ConvTranspose1d(2,3,2))", "U.remove_spectral_norm(m)"),
        ("Z.weight_norm(Conv1d(2,3,2),dim=2)", "P.remove_parametrizations(m,'weight')"),
        ("Z.spectral_norm(Linear(4,30))", "P.remove_parametrizations(m,'weight',False)"),
        (
            "Z.spectral_norm(Z.spectral_norm(ConvTranspose1d(2,3,2)),'bias',dim=0)",
            "P.remove_parametrizations(m,'bias')",
        ),
        (
            "P.register_parametrization(Z.weight_norm(Linear(4,3)),'weight',Tanh())",
            "P.remove_parametrizations(m,'weight')",
        ),
        (
            "P.register_parametrization(BatchNorm1d(4),'weight',Softplus())",
            "P.remove_parametrizations(m,'weight')",
        ),
        ("P.transfer_parametrizations_and_params(Z.weight_norm(Linear(4,3)),Linear(4,3))", "m"),
        *((text, "P.remove_parametrizations(m,'weight')") for text in ORTHOGONAL),
        *(
            (text, "prune.remove(m,'weight')")
            for text in [
                "prune.identity(Linear(4,3),'weight')",
                "prune.random_unstructured(prune.l1_unstructured(Linear(4,3),'weight',3),'weight',0.3)",
                "prune.l1_unstructured(Linear(4,3),'weight',0.5,lib.rand(3,4))",
                "prune.ln_structured(prune.random_structured(Conv1d(2,6,2),'weight',2,0),'weight',0.5,1,0)",
                "prune.ln_structured(prune.custom_from_mask(Linear(4,3),'weight',lib.rand(3,4)>0.3),'weight',1,2,-1)",
            ]
        ),
    ],
)
def test_reparametrised_layer(text, undo):
    def program(lib):
        layer = eval(text, names(lib))
        seen = train(lib, layer)
        layer.load_state_dict(layer.state_dict())
        return seen, train(lib, eval(undo, {**names(lib), "m": layer}))

    check(program, tolerance=2e-4)


def test_global_pruning_ranks_across_layers():
    def program(lib):
        model, prune = lib.nn.Sequential(lib.nn.Linear(4, 9), lib.nn.Linear(9, 2)), lib.nn.utils.prune
        before = prune.is_pruned(model)
        for amount in (0.4, 5):
            prune.global_unstructured(
                [(layer, "weight") for layer in model], prune.L1Unstructured, amount=amount
            )
        return before, prune.is_pruned(model), train(lib, model), prune.L1Unstructured(2).prune(lib.randn(5))

    check(program)


def test_assigning_caching_and_copying_a_parametrised_tensor():
    def program(lib):
        class Doubled(lib.nn.Module):
            calls = 0

            def forward(self, x):
                self.calls += 1
                return 2 * x

            def right_inverse(self, x):
                return x / 2

        parametrize, layer, step = lib.nn.utils.parametrize, lib.nn.Linear(2, 2), Doubled()
        original = layer.weight
        parametrize.register_parametrization(layer, "weight", step)
        layer.weight = lib.eye(2)
        with parametrize.cached():
            same = layer.weight is layer.weight
        twin = copy.deepcopy(layer)
        twin.weight = lib.ones(2, 2)
        kept = layer.parametrizations.weight.original is original
        return (
            same,
            step.calls,
            kept,
            original,
            twin.weight,
            parametrize.type_before_parametrizations(twin).__name__,
        )

    check(program)


def test_removing_a_parametrisation_leaves_copies_alone():
    layer = davy.nn.utils.parametrizations.weight_norm(davy.nn.Linear(2, 2))
    twin = davy.nn.utils.parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert_same(layer.weight, pickle.loads(pickle.dumps(twin)).weight)


def test_a_refused_parametrisation_changes_nothing():
    layer = davy.nn.Linear(2, 3)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match="unsafe"):
        davy.nn.utils.parametrize.register_parametrization(layer, "weight", davy.nn.Flatten(0))
    assert type(layer) is davy.nn.Linear
    assert_same(layer.state_dict(), before)


def test_checkpoints_of_the_older_weight_norm_load():
    def program(lib):
        layer = lib.nn.utils.parametrizations.weight_norm(lib.nn.Linear(4, 3))
        layer.load_state_dict(lib.nn.utils.weight_norm(lib.nn.Linear(4, 3)).state_dict())
        return layer.weight

    check(program)


@pytest.mark.parametrize(
    ("first", "fuse"),
    [
        ("Conv1d(2,4,2)", "U.fuse_conv_bn_eval(*m)"),
        ("ConvTranspose1d(2,4,2,bias=False)", "U.fuse_conv_bn_eval(*m,True)"),
        ("Linear(4,4)", "U.fuse_linear_bn_eval(*m)"),
    ],
)
def test_fusion(first, fuse):
    def program(lib):
        model = lib.nn.Sequential(eval(first, names(lib)), lib.nn.BatchNorm1d(4))
        train(lib, model, (5, 4) if "Linear" in first else (3, 2, 4))
        return [(p, p.requires_grad) for p in eval(fuse, {**names(lib), "m": model}).parameters()]

    check(program, tolerance=1e-4)


@pytest.mark.parametrize("tie_weights", [True, False])
def test_functional_call(tie_weights):
    def program(lib):
        model = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.Linear(3, 3), lib.nn.BatchNorm1d(3))
        model[1].weight = model[0].weight
        given = {"0.weight": lib.randn(3, 3, requires_grad=True), "2.running_mean": lib.zeros(3)}
        output = lib.nn.utils.stateless.functional_call(
            model, given, lib.randn(4, 3), tie_weights=tie_weights
        )
        output[0].sum().backward()
        return output, given, given["0.weight"].grad, model.state_dict(), model[1].weight.grad

    check(program, tolerance=1e-4)


def test_small_tools():
    def program(lib):
        skipped, wrapped = (
            lib.nn.utils.skip_init(lib.nn.Linear, 3, 2),
            lib.nn.DataParallel(lib.nn.Linear(3, 2)),
        )
        state = wrapped.state_dict()
        lib.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        skipped.load_state_dict(state)
        skipped(lib.nn.init.xavier_normal(lib.empty(4, 3))).sum().backward()
        return (
            state,
            dict(state._metadata),
            lib.nn.utils.clip_grad_norm(skipped.parameters(), 1),
            skipped.bias.grad,
        )

    check(program)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("U.weight_norm(U.weight_norm(m))", "already"),
        ("U.weight_norm(LazyLinear(2))", "shape"),
        ("U.remove_weight_norm(m)", "none"),
        ("U.spectral_norm(m,n_power_iterations=0)", "positive"),
        ("U.skip_init(ReLU)", "device"),
        ("U.fuse_linear_bn_eval(m,BatchNorm1d(3))", "eval"),
        ("U.stateless.functional_call(m,{},(),strict=True)", "bias"),
        ("Z.orthogonal(m,'bias')", "matrices"),
        ("P.register_parametrization(m,'scale',Tanh())", "scale"),
        ("P.remove_parametrizations(Z.weight_norm(m),'weight',False)", "several"),
        ("setattr(P.register_parametrization(m,'bias',Tanh()),'bias',lib.ones(3))", "right_inverse"),
        ("__import__('pickle').dumps(Z.weight_norm(m).__getstate__())", "state_dict"),
        ("prune.l1_unstructured(m,'weight',13)", "13"),
        ("prune.l1_unstructured(m,'weight',1.5)", "1.5"),
        ("prune.l1_unstructured(m,'weight','all')", "all"),
        ("prune.ln_structured(m,'bias',1,1,0)", "dimensions"),
        ("prune.remove(m,'weight')", "not pruned"),
    ],
)
def test_bad_arguments(text, word):
    check_raises(lambda lib: eval(text, {**names(lib), "m": lib.nn.Linear(4, 3)}), match=word)


def test_every_tool_exists():
    for part in ["", ".parametrize", ".parametrizations", ".fusion", ".stateless"]:
        ours, theirs = (eval(f"lib.nn.utils{part}", {"lib": lib}) for lib in (davy, torch))
        assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []
