import numpy as np
import pytest
from oracle import check, check_meta, check_raises, values

import davy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
reductions = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])

SIGNS = np.int64([1, -1, -1, 1])


def check_loss(program, *arrays):
    check(program, *arrays, order=2)
    check(program, *(array.astype("float32") if array.dtype.kind == "f" else array for array in arrays))
    check_meta(program, *arrays)


@reductions
@pytest.mark.parametrize(
    "call",
    [
        lambda F, x, y, s, **k: F.mse_loss(x, y, **k),
        lambda F, x, y, s, **k: F.mse_loss(x, y[0], **k),
        lambda F, x, y, s, **k: F.mse_loss(x, y > 0, **k),
        lambda F, x, y, s, **k: F.mse_loss(x, y, weight=y.exp(), **k),
        lambda F, x, y, s, **k: F.l1_loss(x, y, weight=y.exp(), **k),
        lambda F, x, y, s, **k: F.smooth_l1_loss(x, y, beta=0.7, **k),
        lambda F, x, y, s, **k: F.smooth_l1_loss(x, y, beta=0, **k),
        lambda F, x, y, s, **k: F.huber_loss(x, y, delta=1.3, weight=y.exp(), **k),
        lambda F, x, y, s, **k: F.kl_div(x, y.exp(), **k),
        lambda F, x, y, s, **k: F.kl_div(x, y, log_target=True, **k),
        lambda F, x, y, s, **k: F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid(), y[0].detach(), **k),
        lambda F, x, y, s, **k: F.binary_cross_entropy_with_logits(x, y, **k),
        lambda F, x, y, s, **k: F.binary_cross_entropy_with_logits(
            x, y, y.detach(), pos_weight=y[0].detach(), **k
        ),
        lambda F, x, y, s, **k: F.soft_margin_loss(x, s[:, None].to(x), **k),
        lambda F, x, y, s, **k: F.margin_ranking_loss(x, y, s[:, None], **k),
        lambda F, x, y, s, **k: F.margin_ranking_loss(x, y, s[:, None], 0.5, **k),
        lambda F, x, y, s, **k: F.hinge_embedding_loss(x, s[:, None], 0.5, **k),
        lambda F, x, y, s, **k: F.cosine_embedding_loss(x, y, s, -0.2, **k),
        lambda F, x, y, s, **k: F.triplet_margin_loss(x, y, x * y, swap=True, **k),
    ],
)
def test_elementwise_and_pair_losses(call, reduction):
    def program(torch, *inputs):
        return call(torch.nn.functional, *inputs, reduction=reduction)

    check_loss(program, values(4, 5), values(4, 5, seed=1), SIGNS)


@reductions
@pytest.mark.parametrize("shape", [(5,), (7, 5), (3, 5, 2, 4), (0, 5)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [("nll_loss", {}), ("cross_entropy", {}), ("cross_entropy", {"label_smoothing": 0.25})],
)
def test_class_indices(name, options, weighted, shape, reduction):
    def program(torch, x, target):
        weight = torch.from_numpy(values(5, low=1, high=3)).to(x) if weighted else None
        loss = getattr(torch.nn.functional, name)
        return loss(x, target, weight, ignore_index=2, reduction=reduction, **options)

    samples = shape[:1] + shape[2:] if len(shape) > 1 else ()
    check_loss(
        program, values(*shape), np.asarray(np.arange(np.prod(samples, dtype=int)).reshape(samples) % 5)
    )


@reductions
@pytest.mark.parametrize("shape", [(5,), (7, 5), (3, 5, 2)])
def test_class_probabilities(shape, reduction):
    def program(torch, x, target, weight):
        return torch.nn.functional.cross_entropy(x, target, weight, reduction=reduction, label_smoothing=0.25)

    check_loss(program, values(*shape), values(*shape, low=0, high=1), values(5, low=1, high=2))


def test_ignoring_every_sample_gives_no_gradient():
    check(lambda torch, x, t: torch.nn.functional.cross_entropy(x, t), values(2, 3), np.int64([-100, -100]))


def test_narrow_floats_and_byte_targets():
    x, target = values(300, 10, dtype="float16"), values(300, dtype="uint8")
    check(lambda torch, x, t: torch.nn.functional.cross_entropy(x, t), x, target)


def test_certain_answers_stay_finite():
    def program(torch, x, target):
        return torch.nn.functional.binary_cross_entropy(x, target.to(x), reduction="none")

    check(program, np.float32([0, 1, 0, 1]), np.int64([0, 0, 1, 1]))
    check(lambda torch, x, y: torch.nn.functional.binary_cross_entropy(x, y), *values(2, 5, low=0, high=1))


def test_divergence_by_batch_with_impossible_targets():
    def program(torch, x, target):
        return torch.nn.functional.kl_div(x, target.to(x), reduction="batchmean")

    check(program, values(2, 2), np.int64([[0, 1], [1, 0]]))


@pytest.mark.parametrize("size_average", [None, False, True])
@pytest.mark.parametrize("reduce", [None, False, True])
def test_the_older_flags_overrule_reduction(size_average, reduce):
    check(lambda torch, x: torch.nn.functional.mse_loss(x, x * 3, size_average, reduce, "sum"), values(3))


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x, t: F.mse_loss(x, x, reduction="average"),
        lambda F, x, t: F.mse_loss(x, x, weight=x[0]),
        lambda F, x, t: F.smooth_l1_loss(x, x, beta=-1.0),
        lambda F, x, t: F.huber_loss(x, x, delta=0.0),
        lambda F, x, t: F.kl_div(x, x.long()),
        lambda F, x, t: F.binary_cross_entropy(x * 9, x.sigmoid()),
        lambda F, x, t: F.binary_cross_entropy(x.sigmoid(), x * 9),
        lambda F, x, t: F.binary_cross_entropy(x.sigmoid(), x[0].sigmoid()),
        lambda F, x, t: F.binary_cross_entropy_with_logits(x, x.long()),
        lambda F, x, t: F.binary_cross_entropy_with_logits(x[0], x[0], x),
        lambda F, x, t: F.margin_ranking_loss(x, x, t),
        lambda F, x, t: F.cosine_embedding_loss(x[0], x[1], t),
        lambda F, x, t: F.triplet_margin_loss(x, x, x, margin=0.0),
        lambda F, x, t: F.cross_entropy(x, t + 2),
        lambda F, x, t: F.cross_entropy(x, t - 1),
        lambda F, x, t: F.cross_entropy(x, t[:1]),
        lambda F, x, t: F.cross_entropy(x, t[:, None]),
        lambda F, x, t: F.cross_entropy(x, t.int()),
        lambda F, x, t: F.cross_entropy(x, x.long()),
        lambda F, x, t: F.cross_entropy(x, x, ignore_index=1),
        lambda F, x, t: F.cross_entropy(x, t, x[:, 0]),
        lambda F, x, t: F.cross_entropy(x, t, label_smoothing=1.5),
        lambda F, x, t: F.nll_loss(x, t, x[0].float()),
        lambda F, x, t: F.nll_loss(x, t, x[0].requires_grad_()),
    ],
)
def test_refusals(call):
    check_raises(lambda torch, x, t: call(torch.nn.functional, x, t), values(2, 3), np.int64([0, 1]))


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"])
def test_a_target_that_broadcasts_gets_a_warning(name):
    with pytest.warns(UserWarning, match=r"\[3, 1\].*\[3\]"):
        getattr(davy.nn.functional, name)(davy.ones(3, 1), davy.ones(3))
