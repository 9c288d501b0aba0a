"""Every op gives on the xla device what it gives on the CPU, and so do its gradients."""

import numpy as np
import pytest
import torch
from on_xla import check_on_xla, count, fresh_device, quick_compiler  # noqa: F401
from oracle import assert_same, values
from test_every_op import EXAMPLE, SAMPLES, eager, with_gradients

import davy

pytestmark = pytest.mark.usefixtures("quick_compiler")

# The primitives that have no StableHLO form. `docs/xla.md` lists them too.
ON_HOST = """
    svd eig eigh ldl_factor ldl_solve pack_padded_sequence igamma igammac standard_gamma_grad dirichlet_grad
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1
    scaled_modified_bessel_k0 scaled_modified_bessel_k1
""".split()


@pytest.mark.parametrize("key", SAMPLES)
def test_every_op(key):
    sample = SAMPLES[key]
    expected, stream = eager(sample, EXAMPLE), davy.xla.get_rng_state()
    inputs = [x.to("xla") for x in sample.tensors(EXAMPLE)]
    with davy.device("xla"):
        got = with_gradients(sample, sample)(*inputs)
    davy.xla.sync()
    assert all(y.is_xla for y in got) and set(count("host_ops")) <= set(ON_HOST)
    if davy.equal(stream, davy.xla.get_rng_state()):
        assert_same(got, expected, 1e-4)
    else:
        # The device draws other numbers, whose distributions are tested below.
        assert_same([y.cpu().isfinite() for y in got], [y.isfinite() for y in expected])


def with_slopes(lib, outputs, leaves):
    loss = sum((y * y.detach().cos()).sum().real for y in outputs if y.requires_grad)
    return outputs, lib.autograd.grad(loss, leaves)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("LSTM", {"proj_size": 2}), ("GRU", {"bias": False}), ("RNN", {"nonlinearity": "relu"})],
)
def test_recurrent_layers_on_packed_sequences(kind, options):
    def program(lib, device):
        layer = getattr(lib.nn, kind)(2, 3, bidirectional=True, **options).double().to(device)
        x = lib.from_numpy(values(4, 3, 2)).to(device).requires_grad_()
        output, last = layer(lib.nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
        return with_slopes(lib, [output.data, *last], [x, *layer.parameters()])

    check_on_xla(program)
    assert count("host_fallbacks") == 0


def test_a_recurrent_layer_on_ragged_sequences_and_its_tape_on_the_host(monkeypatch):
    def run(device, between=lambda: None):
        davy.manual_seed(0)
        layer = davy.nn.LSTM(2, 3, bidirectional=True).to(device)
        x = davy.randn(5, 2).to(device).requires_grad_()
        output, last = layer(davy.ragged.Ragged.from_lengths(x, davy.tensor([2, 0, 3]).to(device)))
        between()
        return with_slopes(davy, [output.values, *last], [x, *layer.parameters()])

    def refuse_loops():
        davy.xla.sync()
        runtime = davy.xla._device.runtime()
        compile = runtime.compile
        monkeypatch.setattr(runtime, "compile", lambda text: compile("" if ".while" in text else text))

    assert_same(run("xla"), run("cpu"))
    assert count("host_fallbacks") == 0
    with pytest.warns(UserWarning, match="XLA refused it"):
        assert_same(run("xla", refuse_loops), run("cpu"))
    assert count("host_ops") == {"recurrent_backward": 1}
    davy._C._xla_forget_executables()


def test_transcripts_that_lie_end_to_end():
    def program(lib, device):
        scores = lib.from_numpy(values(4, 3, 5)).to(device).requires_grad_()
        targets = lib.tensor([1, 1, 2, 3, 4, 1, 2]).to(device)
        losses = lib.nn.functional.ctc_loss(
            scores.log_softmax(2), targets, [4, 4, 2], [2, 5, 0], reduction="none", zero_infinity=True
        )
        return with_slopes(lib, [losses], [scores])

    check_on_xla(program)


def test_special_values_and_roundings_survive_the_compiler():
    def program(lib, device):
        x = lib.tensor([np.nan, np.inf, -np.inf, 1e5, 1.001, -0.0]).to(device)
        exact = lib.tensor([2**62 + 1, -7]).to(device)
        return [
            *(x * (x < 0), x.relu(), x.max(), x.clamp(0, 1), x.sort()[1], 1 / x),
            *(x.half().float(), x.bfloat16().float() - x, x[:0].var(correction=-1)),
            *(exact + 1, exact // 2, exact % 3, x.double()[4] / 3),
        ]

    check_on_xla(program, 1e-15)


def test_a_broadcast_divisor_is_not_replaced_by_its_reciprocal():
    def program(lib, device):
        steps = lib.arange(1.0, 60).to(device)
        x, by = steps * steps[:, None], steps[:, None]
        return [
            *(x / by, x.double() / by, x.div(by, rounding_mode="trunc"), x.long() / by.long(), x[40] / 41),
            *(by.expand(59, 2) / by, x.new_full((2,), 82) / 41, (steps / 7).round(decimals=2)),
        ]

    check_on_xla(program, 0)


LAWS = {
    "uniform": lambda x: x.uniform_(-1, 3),
    "normal": lambda x: x.normal_(1, 2),
    "exponential": lambda x: x.exponential_(2),
    "cauchy": lambda x: x.cauchy_(1, 2),
    "log_normal": lambda x: x.log_normal_(0, 0.5),
    "geometric": lambda x: x.geometric_(0.3),
    "integers": lambda x: x.random_(-3, 9),
    "bernoulli": lambda x: x.fill_(0.3).bernoulli(),
    "multinomial": lambda x: x.new_tensor([1, 0, 3, 2]).multinomial(len(x), True),
}
for rate in (3, 40):
    LAWS[f"poisson {rate}"] = lambda x, rate=rate: library(x).poisson(x + rate)
    LAWS[f"binomial {rate}"] = lambda x, rate=rate: library(x).binomial(x + 2 * rate, x + 0.7)
    LAWS[f"gamma {rate}"] = lambda x, rate=rate: library(x)._standard_gamma(x + rate / 8)


def library(x):
    return davy if isinstance(x, davy.Tensor) else torch


@pytest.mark.parametrize("law", LAWS)
def test_random_numbers_have_the_distribution_of_pytorchs(law):
    davy.manual_seed(0), torch.manual_seed(0)
    ours = np.sort(LAWS[law](davy.zeros(20000, device="xla")).tolist())
    theirs = np.sort(LAWS[law](torch.zeros(20000)).tolist())
    # Kolmogorov's distance, which chance takes this far once in 5,000 tries.
    points = np.concatenate([ours, theirs])
    assert abs(ours.searchsorted(points, "right") - theirs.searchsorted(points, "right")).max() < 430
    assert count("host_fallbacks") == count("uploads") - (law == "multinomial") == 0


def test_gradcheck():
    assert davy.autograd.gradcheck(davy.sin, davy.ones(1, dtype=davy.float64, device="xla").requires_grad_())


def test_a_permutation_has_each_number_once():
    order = davy.randperm(50, device="xla").tolist()
    assert sorted(order) == list(range(50)) != order


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_factorisations_of_matrices_that_need_pivots(dtype):
    def program(lib, device):
        a = lib.from_numpy(values(2, 4, 4, dtype=dtype)).to(device).requires_grad_()
        results = [
            lib.linalg.inv(a),
            *lib.linalg.slogdet(a),
            *lib.linalg.qr(a[..., :3]),
            a.matrix_exp(),
        ]
        return results, lib.linalg.lu_factor(a[:, :3].detach()), lib.autograd.grad(results[0].abs().sum(), a)

    check_on_xla(program)
    assert count("host_fallbacks") == 0
