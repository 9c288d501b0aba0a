"""Ops that are fused run on parts of their inputs, and give the bits that they give on the whole."""

import pytest

import davy
import davy.nn.functional as F

OPS = {
    "sum": lambda x: x.sum(-1),
    "sum of the middle": lambda x: x.sum(1),
    "sum of two": lambda x: x.sum((1, 2)),
    "norm": lambda x: x.norm(dim=-1),
    "argmax": lambda x: x.argmax(-1),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "batch_norm": lambda x: F.batch_norm(x, x.new_full(x.shape[1:2], 0.3), x.new_full(x.shape[1:2], 0.7)),
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("shape", [(37, 33, 301), (2, 2, 150_001)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_same_bits(name, shape, order):
    def chain(x):
        return OPS[name]((x * 1.5).tanh() + 1) * 2

    davy.manual_seed(0)
    x = davy.randn([shape[dim] for dim in order]).permute(order)
    assert davy.equal(davy.compile(chain)(x), chain(x))
