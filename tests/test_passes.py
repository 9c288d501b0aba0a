"""Batch-norm folding and epilogue fusion, against eager mode."""

import gc
import random

import pytest
from oracle import assert_same, values

import davy
from davy import nn
from davy.nn import functional as F


@pytest.fixture(autouse=True)
def small_ops_wait_too():
    before = davy._C._defer_everything(True)
    davy.compiler.reset()
    davy.manual_seed(0)
    gc.collect()
    with davy.no_grad():
        yield
    davy._C._defer_everything(before)


def tensor(*shape, dtype="float32", seed=0):
    return davy.tensor(values(*shape, seed=seed) * (5 if "int" in dtype else 1)).to(getattr(davy, dtype))


def check(function, *inputs, tolerance=0):
    """Compares a compiled call with an eager one, and gives what it added to each count."""
    before = davy._C._plan_counts()
    assert_same(davy.compile(function)(*inputs), function(*inputs), tolerance)
    return {name: count - before.get(name, 0) for name, count in davy._C._plan_counts().items()}


EPILOGUES = {
    "activation": lambda y, like: F.gelu(y),
    "in_place": lambda y, like: y.mul_(0.5).add_(like).relu_(),
    "residual_first": lambda y, like: like - y,
    "read_twice": lambda y, like: y * y.sigmoid(),
    "read_first_and_last": lambda y, like: (y * 2).tanh() - y,
    "through_bools": lambda y, like: davy.where(y > like, y.abs() + 1, like * y.sign()),
    "broadcast": lambda y, like: (y * like[0] + like[..., :1]) * like[(0,) * y.ndim],
    "per_channel": lambda y, like: y + like[(slice(1), slice(None), *[slice(1)] * (y.ndim - 2))],
    "reshaped": lambda y, like: y.view(-1) + like.view(-1),
}
PRODUCTS = {
    "tiny": (F.linear, (3, 5), (7, 5)),
    "one_row": (F.linear, (1, 300), (401, 300)),
    "bands": (F.linear, (499, 33), (131, 33), (131,)),
    "wide": (F.linear, (5, 40), (9001, 40)),
    "deep": (davy.matmul, (131, 700), (700, 301)),
    "tall_batch": (F.linear, (3, 211, 17), (67, 17), (67,)),
    "small_batches": (davy.matmul, (7, 31, 13, 9), (31, 9, 15)),
    "large_batches": (davy.matmul, (3, 150, 20), (3, 20, 129)),
    "convolution": (F.conv2d, (2, 3, 37, 41), (17, 3, 3, 3), (17,)),
    "one_tap": (F.conv2d, (3, 9, 13, 17), (101, 9, 1, 1), (101,)),
}


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_and_its_epilogue_are_one_kernel_with_eagers_bits(product, epilogue):
    multiply, *shapes = PRODUCTS[product]
    operands = [tensor(*shape) for shape in shapes]
    like = tensor(*multiply(*operands).shape, seed=1)
    assert check(lambda: EPILOGUES[epilogue](multiply(*operands), like))["kernels"] == 1


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "complex64", "complex128", "int32", "int64"]
)
def test_epilogues_in_other_types(dtype):
    x, w, like = (tensor(*shape, dtype=dtype) for shape in [(401, 9), (9, 103), (103, 401)])
    assert check(lambda: (x @ w) * 3 + like.t())["kernels"] == 1
    if "complex" not in dtype:
        images, taps = x.view(1, 9, 401), w.view(103, 9, 1)
        assert check(lambda: F.conv1d(images, taps) * 3 + like)["kernels"] == 1


@pytest.mark.parametrize(
    "rest",
    [
        lambda y: (y.relu(), y),
        lambda y: (z := y + 1, z.relu()),
        lambda y: y.relu() + y.t(),
        lambda y: y.tanh() + y[0],
        lambda y: y[:7].relu(),
        lambda y: (y[3:].relu_(), y),
        lambda y: y.t().exp(),
        lambda y: y > 0,
        lambda y: (y * 2) > 0,
        lambda y: y + davy.ones(2, 1, 1),
        lambda y: (y * 0.1).softmax(-1),
        lambda y: y.view(davy.int32) + 1,
        lambda y: y[:0] + 1,
    ],
)
def test_what_is_needed_elsewhere_or_seen_otherwise_stays_right(rest):
    x, w = tensor(190, 9), tensor(9, 190)
    check(lambda: rest(x @ w))


def test_a_write_that_the_caller_sees_reaches_its_tensor():
    x, total = tensor(20, 20), tensor(20, 20, seed=1)
    expected = total + (x @ x).relu()
    davy.compile(lambda: total.add_((x @ x).relu()))()
    assert_same(total, expected, 0)


def normed(layer, channels, rank=2, **options):
    norm = (nn.BatchNorm2d if rank == 2 else nn.BatchNorm1d)(channels, **options)
    for state in [norm.running_mean, norm.running_var, *norm.parameters()]:
        state.uniform_(0.5, 2)
    return nn.Sequential(layer, norm, nn.ReLU(True)).eval()


def block():
    return normed(nn.Conv2d(4, 4, 3, padding=1), 4)


LAYERS = {
    "convolution": (block, (2, 4, 7, 9)),
    "no_bias": (lambda: normed(nn.Conv2d(4, 6, 3, 2, groups=2, bias=False), 6, affine=False), (2, 4, 7, 9)),
    "one_channel": (lambda: normed(nn.Conv1d(3, 1, 2), 1, rank=1, eps=0.3), (2, 3, 9)),
    "one_tap": (lambda: normed(nn.Conv2d(9, 101, 1), 101), (3, 9, 13, 17)),
    "transposed": (lambda: normed(nn.ConvTranspose2d(5, 5, 3, 2), 5), (2, 5, 4, 3)),
    "linear": (lambda: normed(nn.Linear(7, 7), 7, rank=1), (7, 7)),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_norm_is_folded_once_for_all_batch_sizes(layer, dtype):
    make, shape = LAYERS[layer]
    net, x = make().to(getattr(davy, dtype)), tensor(*shape, dtype=dtype)
    runs = [check(net, batch, tolerance=None) for batch in (x, x, x[:1])]
    assert [(run["kernels"], run["folds"]) for run in runs] == [(1, 1), (1, 0), (1, 0)]


def test_weights_fold_however_they_lie():
    norm, x, flat = normed(nn.Identity(), 6, rank=1), tensor(5, 6), tensor(100)
    square = flat[7:43].view(6, 6)
    for weight, folds in [
        (square, 1),
        (square.t(), 1),
        (flat[50:86].view(6, 6), 1),
        (flat.view(10, 10)[:6, :6], 0),
    ]:
        product = lambda weight=weight: norm(davy.addmm(flat[:6], x, weight, alpha=2))  # noqa: E731
        assert check(product, tolerance=None)["folds"] == folds


def test_what_cannot_be_folded_runs_as_written():
    net, x, square, rows = block(), tensor(2, 4, 5, 5), tensor(4, 4), normed(nn.Identity(), 4, rank=1)
    singular = block()
    singular[1].running_var[0] = singular[1].eps = 0
    programs = [
        lambda: (y := net[0](x), net[1](y)),
        lambda: net[1](net[0](x).transpose(2, 3)),
        lambda: net[1](F.conv2d(x, net[0].weight * 2)),
        lambda: F.batch_norm(net[0](x), None, None, training=True),
        lambda: rows(F.linear(x[:, :, 0, :4], square)),
        lambda: rows(davy.addmm(square[0], square, square, beta=2)),
        lambda: rows(davy.addmm(square, square, square)),
        lambda half=block().half(): half(x.half()),  # noqa: B008
        lambda net=normed(nn.ConvTranspose2d(4, 4, 3, groups=2), 4): net(x),  # noqa: B008
        lambda: singular(x),
    ]
    assert [check(program)["folds_held"] for program in programs] == [0] * len(programs)


@pytest.mark.parametrize(
    "name", ["0.weight", "0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var"]
)
def test_every_change_of_a_source_is_seen(name):
    net, x = block(), tensor(2, 4, 5, 5)
    source = net.state_dict(keep_vars=True)[name]
    changes = [
        lambda: None,
        lambda: source.data.mul_(2),
        lambda: davy.compile(source.add_)(0.5),
        lambda: setattr(source, "data", source * 3),
    ]
    for change in changes:
        change()
        assert [check(net, x, tolerance=None)["folds"] for _ in range(2)] == [1, 0]
    array = source.detach().numpy()
    for value in (0.1, 0.7):
        array.fill(value)
        check(net, x, tolerance=None)


def test_weights_that_keep_changing_stop_being_folded_until_they_rest():
    net, x = block(), tensor(2, 4, 5, 5)
    folds = [check(net, x, tolerance=None)["folds"] for _ in range(12) if net[0].weight.add_(0.1) is not None]
    assert folds[0] == 1 and not any(folds[6:])
    assert [check(net, x, tolerance=None)["folds"] for _ in range(2)] == [1, 0]


def test_models_that_share_a_plan_keep_their_own_weights_and_take_them_along():
    held = davy._C._plan_counts()["folds_held"]
    nets, x = [block() for _ in range(9)], tensor(2, 4, 5, 5)
    # One weight serves two norms.
    nets[1][0] = nets[0][0]
    runs = [check(net, x, tolerance=None) for _ in range(3) for net in nets]
    assert [sum(run[name] for run in runs) for name in ("made", "folds", "folds_held")] == [1, 9, 9]
    del nets
    gc.collect()
    assert davy._C._plan_counts()["folds_held"] == held


@pytest.mark.parametrize("frozen", [False, True])
def test_gradients_are_eagers(frozen):
    def gradients(wrap):
        davy.manual_seed(0)
        stem = block().requires_grad_(not frozen)
        net = nn.Sequential(
            stem, nn.Conv2d(4, 5, 1), nn.ReLU(True), nn.Flatten(), nn.Linear(125, 3), nn.Tanh()
        )
        with davy.enable_grad():
            wrap(net)(tensor(2, 4, 5, 5)).square().sum().backward()
        return [parameter.grad for parameter in net.parameters()]

    before = davy._C._plan_counts()["folds"]
    assert_same(gradients(davy.compile), gradients(lambda net: net), None if frozen else 0)
    counts = davy._C._plan_counts()
    assert counts["folds"] - before == frozen and counts["kernels"] <= counts["nodes"] - 2


def test_an_exported_program_folds_too_also_inside_a_compiled_call():
    net, x = block(), tensor(2, 4, 5, 5)
    for wrap in (lambda module: module, davy.compile):
        net[0].weight.mul_(2)
        module, before = davy.export.export(net, (x,)).module(), davy._C._plan_counts()["folds"]
        assert_same([wrap(module)(x), module(x)], [net(x)] * 2)
        assert davy._C._plan_counts()["folds"] - before == 1


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b - 1,
    lambda a, b: 3 - a,
    lambda a, b: a.clamp(-2, 2),
    lambda a, b: davy.where(a > b, a, b * 2),
    lambda a, b: a.sigmoid().to(a.dtype),
    lambda a, b: (a * 2).relu_(),
    lambda a, b: a - a.amax(-1, keepdim=True),
]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "int32"])
@pytest.mark.parametrize("seed", range(12))
def test_random_elementwise_chains_give_eagers_bits(dtype, seed):
    rows, width = [(67, 601), (3, 13001), (5003, 7)][seed % 3]
    shapes = [(rows, width)] * 5 + [(width,), (rows, 1), ()]
    inputs = [tensor(*shape, dtype=dtype, seed=index) for index, shape in enumerate(shapes)]

    def chain():
        rng, made = random.Random(seed), [inputs[0] * 1]
        for _ in range(rng.randrange(2, 30)):
            made.append(rng.choice(STEPS)(made[-1], rng.choice(rng.choice([made, inputs]))))
        return made[-1], rng.choice(made), made[-1] > 0

    counts = check(chain)
    assert counts["kernels"] < counts["nodes"]
