"""CTC and other losses, bags, random activations and the top-level spellings, against PyTorch."""

import inspect

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy
import davy.nn.functional as F

REDUCTIONS = ["none", "mean", "sum"]


def evaluating(text):
    def program(lib, x):
        return eval(text, {**vars(lib.nn.functional), "lib": lib, "x": x, "t": lib.tensor})

    return program


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("zero_infinity", [True, False])
def test_ctc(reduction, dtype, padded, zero_infinity):
    def program(lib, logits, labels):
        frames, counts = [30, 17, 5, 4, 0, 1], [12, 5, 0, 9, 0, 1]
        if not padded:
            labels = lib.cat([row[:count] for row, count in zip(labels, counts, strict=True)]).int()
            frames, counts = lib.tensor(frames), lib.tensor(counts)
        scores = logits.log_softmax(2).transpose(0, 1)
        return lib.nn.functional.ctc_loss(scores, labels, frames, counts, 3, reduction, zero_infinity)

    check(program, values(6, 30, 5, dtype=dtype), values(6, 12, dtype="int64", low=0, high=3))


def test_ctc_passes_no_nan_from_a_masked_class_and_has_no_second_derivative():
    logits = davy.tensor([[0.5, 1.0, -davy.inf]] * 3, requires_grad=True)
    loss = F.ctc_loss(logits.log_softmax(1), davy.tensor([1]), [3], [1])
    (gradient,) = davy.autograd.grad(loss, logits, create_graph=True)
    kept = torch.tensor([[0.5, 1.0]] * 3, requires_grad=True)
    torch.nn.functional.ctc_loss(kept.log_softmax(1), torch.tensor([1]), [3], [1]).backward()
    assert_same(gradient, torch.nn.functional.pad(kept.grad, (0, 1)))
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.square().sum().backward()


def test_ctc_refuses_a_label_that_is_no_class():
    with pytest.raises(RuntimeError, match="0 to 1, but one is 5"):
        F.ctc_loss(davy.zeros(3, 2), davy.tensor([5]), [3], [1])


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("ctc_loss(x, t([1, 2]), t(3), t(2), #)", 1),
        ("multi_margin_loss(x, t([0, 3, 1]), #)", 1),
        ("multi_margin_loss(x.t(), t([0, 2, 1, 1]), 2, 0.5, t([1.0, 2, 3]).double(), #)", 1),
        ("multi_margin_loss(x[0], t(2), #)", 1),
        ("multilabel_margin_loss(x, t([[0, 0, -1, 2], [3, 2, 1, 0], [-1, 1, 1, 1]]), #)", 1),
        ("multilabel_margin_loss(x[:, 1], t([2, -1, 0]), #)", 1),
        ("multilabel_soft_margin_loss(x, x.flip(0).sigmoid(), x[0].exp(), #)", 2),
        ("poisson_nll_loss(x, x.flip(0).exp(), full=True, #)", 2),
        ("poisson_nll_loss(x.exp(), t([0, 1, 2, 5]), False, True, #)", 2),
        ("gaussian_nll_loss(x, x.flip(0), x.exp(), True, 0.8, #)", 2),
        ("gaussian_nll_loss(x, x.flip(0), x[:, 0].exp(), #)", 2),
        ("gaussian_nll_loss(x, x.flip(0), 0.5, #)", 2),
        ("triplet_margin_with_distance_loss(x, x.flip(0) + 1, x.cos(), swap=True, #)", 2),
        ("triplet_margin_with_distance_loss(x, x.sin(), x.cos(), distance_function=cosine_similarity, #)", 2),
        ("linear_cross_entropy(x, x.cos(), t([0, -100, 2]), linear_bias=x[:, 0], label_smoothing=0.1, #)", 2),
        ("linear_cross_entropy(x, lib.stack([x, -x]), t([[0, 1, 1]] * 3), #)", 2),
    ],
)
def test_loss(text, order, reduction):
    check(evaluating(text.replace("#", f"reduction={reduction!r}")), values(3, 4), order=order)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("soft", [True, False])
def test_chunked_linear_cross_entropy_equals_the_plain_one(reduction, soft):
    def program(lib, x, matrix, bias):
        target = lib.rand(7, 5, dtype=x.dtype) if soft else lib.tensor([0, 4, -100, 2, 2, 1, 3])
        options = davy.nn.LinearCrossEntropyOptions(batch_chunk_size=3) if lib is davy else None
        return lib.nn.functional.linear_cross_entropy(
            x,
            matrix,
            target,
            linear_bias=bias,
            weight=lib.rand(5, dtype=x.dtype),
            reduction=reduction,
            options=options,
        )

    check(program, values(7, 3), values(5, 3), values(5), order=2)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("padding", [None, -2])
def test_embedding_bag(mode, dtype, padding):
    def program(lib, table, scales):
        rows, bag = lib.tensor([0, 3, 3, 1, 4, 0, 2, 3]), lib.nn.functional.embedding_bag
        options = dict(mode=mode, padding_idx=padding, per_sample_weights=scales if mode == "sum" else None)
        return (
            bag(rows, table.t(), lib.tensor([0, 0, 1, 3, 8]), **options),
            bag(rows.int(), table.t(), lib.tensor([0, 5, 8]).int(), include_last_offset=True, **options),
            bag(rows.view(2, 4).t(), table.t(), mode=mode, padding_idx=padding),
        )

    check(program, values(19, 5, dtype=dtype), values(8, dtype=dtype))


def test_bags_have_the_second_derivatives_of_their_formula():
    def program(lib, table, scales):
        rows = lib.tensor([[0, 3, 3], [1, 4, 0]])
        if lib is davy:
            return F.embedding_bag(rows, table, mode="sum", per_sample_weights=scales).square()
        return (table[rows] * scales.unsqueeze(2)).sum(1).square()

    check(program, values(5, 3), values(2, 3), order=2)


def test_sparse_tables_serve_inference_only():
    for layer in (davy.nn.Embedding(4, 2, sparse=True), davy.nn.EmbeddingBag(4, 2, sparse=True)):
        with davy.no_grad():
            assert_same(layer(davy.tensor([[3]])).view(2), layer.weight[3])
        with pytest.raises(NotImplementedError, match="sparse"):
            layer(davy.tensor([[3]]))


def test_bags_refuse_falling_offsets():
    with pytest.raises(RuntimeError, match="3 is followed by 2"):
        F.embedding_bag(davy.arange(4), davy.eye(4), davy.tensor([0, 3, 2]))


@pytest.mark.filterwarnings("ignore:.*(deprecated|outdated)")
@pytest.mark.parametrize(
    "text",
    [
        "rrelu(x)",
        "rrelu(x.t(), 0.1, 0.7, True), lib.rand(2)",
        "rrelu(x.float() * 1, training=True, inplace=True)",
        "lib.rrelu(x, training=True, generator=lib.Generator().manual_seed(3))",
        "rrelu_(x * 1), relu_(x * 1)",
        "gumbel_softmax(x, 0.5)",
        "gumbel_softmax(x.t(), hard=True, dim=0)",
        "embedding_bag(t([[0, 1], [1, 2]]), x * 1, max_norm=0.5)",
        "embedding_bag(t([0, 1, 2, 0, 1, 2]), x, t([0, 2]), scale_grad_by_freq=True)",
        "conv_tbc(x.view(3, 2, 2), x.view(2, 2, 3), x[:, 0], 1)",
        "pdist(x), pdist(x.t(), 1.0), lib.pdist(x[:1])",
        "upsample(x[None], 7), upsample_nearest(x[None], 3), upsample_bilinear(x[None, None], None, 2)",
        "lib.convolution(x[None], x.view(2, 3, 2), None, [2], [1], [1], False, [0], 1)",
        "lib.convolution(x[None], x.view(3, 2, 2), x[0, :2], [2], [1], [1], True, [1], 1)",
        "lib.instance_norm(x[None], x[:, 0], None, None, None, True, 0.1, 1e-5, False)",
        "tuple(lib.norm_except_dim(x, 2, dim) for dim in (0, 1, -1, -2)) + (lib.norm_except_dim(x[0]),)",
        "lib.embedding(x, t([2, 0, 2]), 2), lib.embedding_bag(x, t([2, 0, 2]), t([0, 1]), mode=2)[0]",
        "lib.embedding_renorm_(x.detach().clone(), t([1]), 0.1, 2.0)",
        "lib.grid_sampler(x[None, None], x.view(1, 2, 3, 2), 2, 1, False)",
        "lib.affine_grid_generator(x.view(2, 2, 3), [2, 1, 2, 2], False)",
        "lib.adaptive_avg_pool1d(x, 3), lib.adaptive_max_pool1d(x, 3)[1]",
        "lib.max_pool1d_with_indices(x, 2)[0]",
        "lib.binary_cross_entropy_with_logits(x, x.sigmoid(), None, x[0].detach(), 2)",
        "lib.kl_div(x, x.exp())",
        "lib.cosine_embedding_loss(x, x.cos(), t([1, -1, 1]))",
        "lib.margin_ranking_loss(x, x.cos(), x.sign(), 1.0, 0)",
        "lib.hinge_embedding_loss(x, x.sign()), lib.triplet_margin_loss(x, x.cos(), x.sin(), reduction=0)",
        "lib.poisson_nll_loss(x, x.exp(), True, False, 1e-8, 2), lib.ctc_loss(x, t([1]), [3], [1], 0, 0)",
        "lib.nn.grad.conv1d_input((1, 3, 5), x.view(2, 3, 2), x[None, :2])",
        "lib.nn.grad.conv2d_weight(x[None, None], (1, 1, 2, 2), x[None, None, :2, :3])",
    ],
)
def test_function(text):
    check(evaluating(text), values(3, 4), tolerance=1e-6)


@pytest.mark.parametrize("ranks", [(2, 2), (2, 3), (3, 2), (3, 3)])
def test_grouped_mm(ranks):
    def program(lib, a, b):
        return lib.nn.functional.grouped_mm(a, b, offs=None if ranks == (3, 3) else lib.tensor([4, 12]).int())

    check(
        program,
        *(values(*(2, 12, 12)[-rank:], dtype="float32", seed=at) for at, rank in enumerate(ranks)),
        order=0,
    )


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_with_static_keys_and_values(need_weights):
    def program(lib, x, inward, outward, keys):
        return lib.nn.functional.multi_head_attention_forward(
            *(x, x, x, 4, 2, inward, None, None, None, True, 0.2, outward, None),
            need_weights=need_weights,
            static_k=keys,
            static_v=keys.cos(),
        )

    check(program, values(3, 2, 4), values(12, 4), values(4, 4), values(4, 5, 2))


def test_the_choice_of_attention_kernel_is_recorded_and_restored():
    def program(lib, x):
        attention, cuda = lib.nn.attention, lib.backends.cuda
        with attention.sdpa_kernel([attention.SDPBackend.MATH]):
            inside = cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()
            mask = __import__(f"{lib.__name__}.nn.attention.bias").nn.attention.bias.causal_lower_right(2, 3)
            result = lib.nn.functional.scaled_dot_product_attention(x[:, :2], x, x, mask)
        return result, inside, cuda.flash_sdp_enabled()

    check(program, values(2, 3, 4))


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("ctc_loss(x, t([1]), [4], [1])", "input_lengths"),
        ("ctc_loss(x, t([1, 1]), [3], [1])", "2 targets"),
        ("ctc_loss(x, t([1]), [3], [-1])", "-1"),
        ("ctc_loss(x, t([1]), [3, 3], [1])", "lengths"),
        ("ctc_loss(x, t([1]), [3], [1], 4)", "blank"),
        ("multi_margin_loss(x, t([0, 1, 4]))", "4"),
        ("multi_margin_loss(x, t([0, 1, 2]), 3)", "p must"),
        ("multilabel_margin_loss(x[0], t([0, -1, 4, 0]))", "not 4"),
        ("gaussian_nll_loss(x, x, -x.exp())", "negative"),
        ("gaussian_nll_loss(x, x, x[:1, :1])", "var"),
        ("linear_cross_entropy(x, x.t(), t([0, 1, 2]))", "features"),
        ("rrelu(x, 0.5, 0.1)", "bound"),
        ("embedding_bag(t([0, 1]), x)", "offsets"),
        ("embedding_bag(t([0, 1]), x, t([1]))", "first offset"),
        ("embedding_bag(t([0, 1]), x, t([0, 3]))", "offsets"),
        ("embedding_bag(t([[0, 3]]), x)", "index 3"),
        ("embedding_bag(t([[0, 1]]), x, padding_idx=3)", "padding_idx"),
        ("embedding_bag(t([[0, 1]]), x, mode='min')", "min"),
        ("embedding_bag(t([[0, 1]]), x, per_sample_weights=x[:1, :2])", "sum"),
    ],
)
def test_bad_arguments(text, word):
    check_raises(evaluating(text), np.ones((3, 4)), match=word)


def test_every_function_exists():
    def is_op(value):
        return inspect.isbuiltin(value) or getattr(value, "__module__", "") == "torch.nn.functional"

    names = {name for name, value in vars(torch.nn.functional).items() if name[0] != "_" and is_op(value)}
    quantised = ("scaled_addmm", "scaled_grouped_mm", "scaled_mm", "quantize_", "Scaling", "Swizzle")
    plumbing = ("has_torch_function", "assert_int_or_pair")
    assert [
        name for name in names if not hasattr(F, name) and not name.startswith(quantised + plumbing)
    ] == []
