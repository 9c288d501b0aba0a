import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_meta, check_raises, values

import davy

PARTS = [(), ("weight",), ("bias",), ("weight", "bias")]


def check_fused(program, *arrays, parts=()):
    """First derivatives come from the kernel alone, and second ones from the composite."""
    if parts != ("bias",):  # PyTorch has no second derivative with a bias alone.
        check(program, *arrays, order=2, tolerance=1e-8)
    check(program, *arrays)
    check(program, *(array.astype("float32") for array in arrays), tolerance=1e-4)
    check_meta(program, *arrays)


def parameters(parts, *shape):
    return [values(*shape, seed=seed + 1) for seed in range(len(parts))]


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize(("shape", "rank"), [((7,), 1), ((40, 33), 1), ((2, 3, 4), 2), ((0, 3), 1)])
def test_layer_norm(shape, rank, parts):
    def program(torch, x, *affine):
        return torch.nn.functional.layer_norm(x, shape[-rank:], **dict(zip(parts, affine, strict=True)))

    check_fused(program, values(*shape), *parameters(parts, *shape[-rank:]), parts=parts)


@pytest.mark.parametrize("parts", PARTS[:2])
def test_rms_norm(parts):
    def program(torch, x, *weight):
        return torch.nn.functional.rms_norm(x.transpose(0, 1), [4], *weight)

    check_fused(program, values(2, 3, 4), *parameters(parts, 4))


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm(groups, parts):
    def program(torch, x, *affine):
        affine = {"weight": x.new_ones(6)} | dict(zip(parts, affine, strict=True))
        return torch.nn.functional.group_norm(x, groups, **affine)

    check_fused(program, values(2, 6, 5), *parameters(parts, 6))


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("batch_norm", (70, 3)),
        ("batch_norm", (4, 3, 5, 7)),
        ("batch_norm", (1, 3, 9)),
        ("instance_norm", (2, 3, 9)),
    ],
)
def test_norms_with_running_statistics(name, shape, training, parts):
    def program(torch, x, *affine):
        affine = {"weight": None, "bias": None} | dict(zip(parts, affine, strict=True))
        mean, variance = (torch.from_numpy(values(3, low=1, high=2, seed=seed)).to(x) for seed in (5, 6))
        y = getattr(torch.nn.functional, name)(x, mean, variance, *affine.values(), training, 0.3, 0.01)
        return y, mean, variance

    check_fused(program, values(*shape), *parameters(parts, 3), parts=parts)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_keeps_channels_last(training):
    def program(torch, x, weight):
        x = x.contiguous(memory_format=torch.channels_last)
        y = torch.nn.functional.batch_norm(x, x.new_zeros(3), x.new_ones(3), weight, training=training)
        return y.relu_(), y.stride()

    check(program, values(2, 3, 4, 5), values(3))


def test_an_empty_batch_leaves_the_statistics():
    def program(torch, x):
        mean, variance = x.new_ones(3), x.new_ones(3)
        return torch.nn.functional.batch_norm(x, mean, variance, training=True), mean, variance

    check(program, values(0, 3))
    check(program, values(0))


def test_training_does_not_disturb_an_earlier_evaluation():
    def gradient(torch, disturb):
        x = torch.from_numpy(values(4, 3)).requires_grad_()
        running = x.new_zeros(3), x.new_ones(3)
        y = torch.nn.functional.batch_norm(x, *running)
        if disturb:
            torch.nn.functional.batch_norm(x, *running, training=True)
        return torch.autograd.grad(y.sum(), x)

    assert_same(gradient(davy, True), gradient(torch, False))


def test_narrow_inputs_take_wide_parameters():
    def program(torch, x, w):
        F = torch.nn.functional
        return (
            F.layer_norm(x, [8], w),
            F.batch_norm(x, None, None, w, training=True),
            F.group_norm(x, 2, w, w),
        )

    check(program, values(5, 8, dtype="float16"), values(8, dtype="float32"), tolerance=1e-2)


def test_a_large_mean_does_not_spoil_the_variance():
    x = (values(64, 512) + 3000).astype("float32")
    for norm in [
        lambda F, x: F.layer_norm(x, [512]),
        lambda F, x: F.batch_norm(x, None, None, training=True),
    ]:
        exact = norm(torch.nn.functional, torch.from_numpy(x).double()).float()
        assert_same(norm(davy.nn.functional, davy.from_numpy(x)), exact, tolerance=2e-4)


def test_the_thread_count_changes_no_bit():
    def bits(threads):
        davy.set_num_threads(threads)
        F = davy.nn.functional
        x = davy.from_numpy(values(50, 40, 40, dtype="float32")).requires_grad_()
        w = davy.from_numpy(values(40, dtype="float32")).requires_grad_()
        y = F.layer_norm(F.batch_norm(x, None, None, w, w, True), [40], w, w).softmax(1).flatten(0, 1)
        loss = F.cross_entropy(F.batch_norm(y, None, None, w, w, True), davy.zeros(2000, dtype=davy.int64))
        return [part.detach().numpy().tobytes() for part in (loss, *davy.autograd.grad(loss, [x, w]))]

    before = davy.get_num_threads()
    try:
        assert bits(1) == bits(3)
    finally:
        davy.set_num_threads(before)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x, y: F.normalize(x),
        lambda F, x, y: F.normalize(x, 1.5, (0, 1), eps=100),
        lambda F, x, y: F.cosine_similarity(x, y),
        lambda F, x, y: F.cosine_similarity(x, y[:1], 0),
        lambda F, x, y: F.pairwise_distance(x, y),
        lambda F, x, y: F.pairwise_distance(x, y[0], 3, 0.1, True),
    ],
)
def test_distances(call):
    check_fused(lambda torch, x, y: call(torch.nn.functional, x, y), values(3, 4), values(3, 4, seed=1))


def test_vectors_shorter_than_eps():
    x = np.float64([[0, 0], [1e-9, 2e-9]])
    check(lambda torch, x, y: torch.cosine_similarity(x, y), x, values(2, 2))
    check(lambda torch, x: torch.nn.functional.normalize(x, eps=1e-6), x)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.layer_norm(x, [2]),
        lambda F, x: F.layer_norm(x, [3], x),
        lambda F, x: F.layer_norm(x, [3], x[0].float()),
        lambda F, x: F.layer_norm(x.long(), [3]),
        lambda F, x: F.rms_norm(x, [1, 2, 3]),
        lambda F, x: F.group_norm(x, 2),
        lambda F, x: F.group_norm(x, -1),
        lambda F, x: F.group_norm(x[:1], 3),
        lambda F, x: F.batch_norm(x, None, None),
        lambda F, x: F.batch_norm(x[:1], None, None, training=True),
        lambda F, x: F.batch_norm(x[0], None, None, training=True),
        lambda F, x: F.batch_norm(x, x[0], None, training=True),
        lambda F, x: F.batch_norm(x, x[:, 0], x[:, 1]),
        lambda F, x: F.batch_norm(x, x[0], x[1], eps=-1.0),
        lambda F, x: F.batch_norm(x, x[0].clone().requires_grad_(), x[1]),
        lambda F, x: F.instance_norm(x[..., None]),
        lambda F, x: F.cosine_similarity(x.long(), x.long()),
    ],
)
def test_refusals(call):
    check_raises(lambda torch, x: call(torch.nn.functional, x), values(2, 3))
