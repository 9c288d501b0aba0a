"""Control flow, eigenpairs, the native and functional forms, swapping, and logs for TensorBoard."""

import importlib
import struct
import weakref

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy


def module_of(lib, name):
    return importlib.import_module(f"{lib.__name__}.{name}")


def branch(lib, x):
    sides = lambda x: (x.sin(), {"y": x * 2}), lambda x: (x.cos(), {"y": x + 1})
    # PyTorch's own `cond` starts its compiler, which takes seconds.
    return davy.cond(x.sum() > 0, *sides, (x,)) if lib is davy else sides[bool(x.sum() <= 0)](x)


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_takes_a_branch_also_when_exported(sign):
    class Model(davy.nn.Module):
        def forward(self, x):
            return branch(davy, x)

    x = values(3, low=0, high=1)
    check(branch, x * sign)
    program = davy.export.export(Model(), (davy.from_numpy(x),)).module()
    assert_same(program(davy.from_numpy(x * sign)), branch(torch, torch.from_numpy(x * sign)))


def test_exported_branches_must_be_alike():
    class Model(davy.nn.Module):
        def forward(self, x):
            return davy.cond(x[0] > 0, lambda: x[:1], lambda: x)

    with pytest.raises(RuntimeError, match="one type and shape"):
        davy.export.export(Model(), (davy.ones(3),))
    check_raises(lambda lib, x: lib.cond(x > 0, abs, abs, (x,)), values(2), match="one element")


def test_while_loop():
    def program(lib, x):
        if lib is torch:
            return torch.tensor(3), x.sin().sin().sin()
        return davy.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x.sin()), (davy.tensor(0), x))

    check(program, values(3))
    with pytest.raises(RuntimeError, match="takes 1 values, but gave 2"):
        davy.while_loop(lambda x: True, lambda x: (x, x), (davy.ones(1),))


@pytest.mark.parametrize("largest", [None, False])
@pytest.mark.parametrize("general", [False, True])
def test_lobpcg(largest, general):
    def program(lib, a, b):
        w, v = lib.lobpcg(a, 2, b if general else None, tol=1e-10, largest=largest)
        return w, v @ v.mT, lib.rand(2)

    a, b = (x @ x.swapaxes(1, 2) + np.eye(9) for x in (values(2, 9, 9), values(2, 9, 9, seed=1)))
    check(program, a, b, order=0, tolerance=1e-6)


def test_the_gradient_of_lobpcg():
    x = values(9, 9)
    check(lambda lib, a: lib.lobpcg(a, 2, tol=1e-10)[0], x @ x.T + np.eye(9), tolerance=1e-6)


@pytest.mark.parametrize(
    "op",
    [
        lambda lib, x, w: lib.native_layer_norm(x, [3], w, None, 1e-5),
        lambda lib, x, w: lib.native_group_norm(x, w, w, 2, 3, 3, 3, 1e-5),
        lambda lib, x, w: lib.native_batch_norm(x, w, None, None, None, True, 0.1, 1e-5),
        lambda lib, x, w: lib.native_batch_norm(x, w, w, w.detach(), w.detach().abs(), False, 0.1, 1e-5),
        lambda lib, x, w: lib.native_dropout(x, 0.4, True),
        lambda lib, x, w: lib.native_dropout(x, 1.0, None),
        lambda lib, x, w: lib.native_dropout(x, 0.4, False),
        *(
            lambda lib, x, w, name=name: getattr(lib.masked, name)(x, 1, mask=(w != w[1])[:, None])
            for name in davy.masked.__all__
            if name != "log_softmax"
        ),
        lambda lib, x, w: lib.masked.log_softmax(x, 2, mask=w != w[1]).exp(),
        lambda lib, x, w: lib.masked.var(x, (1, 2), False, keepdim=True, mask=x > 0),
    ],
)
def test_native_and_masked_forms(op):
    check(op, values(2, 3, 3), values(3))


BETAS = {"beta1": 0.8, "beta2": 0.9, "eps": 1e-6, "weight_decay": 0.1}
# How many lists of tensors like the weights come first, how many of single numbers, and the options.
STEPS = {
    "adam": (3, 1, BETAS | {"amsgrad": True}),
    "adamw": (3, 1, BETAS | {"amsgrad": False}),
    "adamax": (2, 1, BETAS),
    "radam": (2, 1, BETAS),
    "nadam": (2, 2, BETAS | {"momentum_decay": 0.1}),
    "adadelta": (2, 1, {"rho": 0.8, "eps": 1e-6, "weight_decay": 0.1}),
    "adagrad": (1, 1, {"lr_decay": 0.1, "eps": 1e-6, "weight_decay": 0.1}),
    "asgd": (1, 3, {"lambd": 0.1, "t0": 1, "alpha": 0.7, "weight_decay": 0.1}),
    "rmsprop": (3, 1, {"alpha": 0.9, "eps": 1e-6, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    "rprop": (2, 1, {"step_size_min": 0.01, "step_size_max": 1, "etaminus": 0.4, "etaplus": 1.3}),
    "sgd": (1, 0, {"weight_decay": 0.1, "momentum": 0.9, "dampening": 0.1, "nesterov": False}),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_functional_form_of_an_optimiser(name):
    def program(lib, weights, gradient):
        step, (like, single, options) = getattr(module_of(lib, "optim._functional"), name), STEPS[name]
        assert step is getattr(module_of(lib, f"optim.{name}"), name)
        state = [[None if name == "sgd" else lib.full_like(weights, 0.5)] for _ in range(like)]
        state += [[lib.tensor(0.5)] for _ in range(single - 1)] + [[lib.tensor(0.0)]] * bool(single)
        rate = {} if name == "rprop" else {"lr": 0.1}
        with lib.no_grad():
            for turn in range(3):
                step(
                    [weights.requires_grad_()],
                    [gradient - turn],
                    *state,
                    maximize=True,
                    foreach=False,
                    **options,
                    **rate,
                )
        return weights, weights.grad, state

    check(program, values(5), values(5, seed=1), order=0, tolerance=1e-6)


def test_swapped_tensors_take_everything_along():
    def program(lib, x, y):
        first, second = lib.nn.Parameter(x), y.long()
        first.note, first.grad = "weights", lib.ones_like(x)
        lib.utils.swap_tensors(first, second)
        second.square().sum().backward()
        classes = [type(tensor).__name__ for tensor in (first, second)]
        return first, second, first.grad, second.grad, first.requires_grad, vars(first), second.note, classes

    check(program, values(3), values(2, 2), order=0)
    check_raises(lambda lib, x: (weakref.ref(x), lib.utils.swap_tensors(x, x + 1)), values(2))


def test_small_names():
    def program(lib, x):
        lib.set_warn_always(True)
        always = lib.is_warn_always_enabled()
        lib.set_warn_always(False)
        cast = lib.amp.autocast_mode._cast(
            ({"x": x.float()}, [x, x.long(), "text", None]), "cpu", lib.bfloat16
        )
        return always, lib.is_warn_always_enabled(), lib.sym_sqrt(2), lib.sym_ite(False, 1, 2), cast

    check(program, values(3), order=0)
    check_raises(lambda lib: lib.sym_ite(True, 1, 2.0))
    check_raises(lambda lib: lib.sym_sqrt(-1))


def test_a_root_of_a_size_stays_symbolic():
    class Model(davy.nn.Module):
        def forward(self, x):
            return x / davy.sym_sqrt(x.shape[0])

    program = davy.export.export(Model(), (davy.ones(3),), dynamic_shapes=[{0: davy.export.Dim("n")}])
    assert_same(program.module()(davy.ones(16)), torch.ones(16) / 4)


@pytest.mark.parametrize("variant", ["UPPER_LEFT", "LOWER_RIGHT"])
def test_a_causal_bias(variant):
    def program(lib, query, key):
        biases = module_of(lib, "nn.attention.bias")
        bias = biases.CausalBias(biases.CausalVariant[variant], 2, 4)
        result = lib.nn.functional.scaled_dot_product_attention(query, key, key, bias)
        return result, type(result).__name__, bias.variant.name, bias.seq_len_q, bias.seq_len_kv

    check(program, values(1, 2, 2, 3), values(1, 2, 4, 3))


def logged(folder):
    """Each value in the folder's logs, by its tag, with its step."""
    from tensorboardX.proto.event_pb2 import Event

    found = {}
    for path in folder.rglob("events.*"):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            found |= {value.tag: (event.step, value) for value in event.summary.value}
    return found


def test_tensors_are_logged_for_tensorboard(tmp_path):
    weights = davy.arange(4.0, requires_grad=True)
    with davy.utils.tensorboard.SummaryWriter(log_dir=tmp_path) as writer:
        writer.add_scalar("loss", weights.sum(), 3)
        writer.add_scalars("parts", {"a": weights[1].bfloat16()}, 1)
        writer.add_histogram("weights", values=weights)
        writer.add_images("images", davy.rand(1, 3, 4, 5))
        writer.add_hparams({"rate": davy.tensor(0.5), "kind": "sgd"}, {"score": weights[2]}, run_name="run")
        with pytest.raises(NotImplementedError, match="TorchScript"):
            writer.add_graph(davy.nn.Identity(), weights)
    found = logged(tmp_path)
    assert writer.log_dir == str(tmp_path) and found["loss"][0] == 3
    assert [found[tag][1].simple_value for tag in ("loss", "parts", "score")] == [6, 1, 2]
    assert (found["weights"][1].histo.sum, found["images"][1].image.width) == (6, 5)
