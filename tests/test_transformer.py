"""The Transformer family against PyTorch's, from the same seed."""

import pytest
from oracle import assert_same, check
from test_layers import exercise

import davy

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:The PyTorch API of nested")


@pytest.mark.parametrize(
    "options", [{}, dict(batch_first=True), dict(norm_first=True, activation="gelu", bias=False)]
)
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("causal", [None, True])
def test_masks(options, batched, causal):
    def program(lib):
        model, batch = lib.nn.Transformer(8, 2, 2, 2, 16, **options), (3,) * batched
        src, tgt = (lib.randn((*batch, n, 8) if model.batch_first else (n, *batch, 8)) for n in (5, 4))
        padded = lib.arange(5) > lib.randint(1, 5, (*batch, 1))
        masks = dict(src_key_padding_mask=padded, memory_key_padding_mask=padded, tgt_is_causal=causal)
        return exercise(lib, model, src, tgt, tgt_mask=model.generate_square_subsequent_mask(4), **masks)

    check(program, tolerance=1e-3)


@pytest.mark.parametrize("padded", [[[0, 0, 1], [0, 1, 1]], [[0, 0, 1], [1, 0, 0]]])
@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("nested", [True, False])
def test_inference_gives_zeros_at_padding_where_pytorch_does(padded, heads, nested):
    def program(lib):
        layer = lib.nn.TransformerEncoderLayer(4, heads, 8, batch_first=True)
        with lib.no_grad():
            encoder = lib.nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested).eval()
            return encoder(lib.randn(2, 3, 4), src_key_padding_mask=lib.tensor(padded).bool())

    check(program, tolerance=1e-4)


def test_an_exported_transformer_serves_other_sizes():
    model, batch, length = (
        davy.nn.Transformer(8, 2, 1, 1, 16).eval(),
        davy.export.Dim("b"),
        davy.export.Dim("t"),
    )
    example, other = ((davy.randn(t, b, 8), davy.randn(3, b, 8)) for t, b in [(4, 2), (7, 5)])
    program = davy.export.export(model, example, dynamic_shapes=({0: length, 1: batch}, {1: batch}))
    assert_same(program.module()(*other), model(*other))
