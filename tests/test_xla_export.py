"""`to_stablehlo` gives modules that XLA runs at every size, with no help from davy."""

import re

import jax
import jax.extend
import numpy as np
import pytest
from on_xla import QUICK, THOROUGH
from oracle import assert_same
from test_every_op import NOT_EXPORTED, SAMPLES, eager, export

import davy
from davy import nn
from davy.export import Dim


def run(text, *tensors):
    """Calls the module's `@main` from one with static sizes, as `docs/export.md` shows."""
    arguments, results = re.search(r"@main\((.*)\) -> \((.*)\) \{", text).groups()
    given, results = (re.findall(r"tensor<\S*>", types) for types in (arguments, results))
    known = [
        "tensor<" + "".join(f"{size}x" for size in x.shape) + re.sub(r"tensor<([\d?]+x)*", "", own)
        for x, own in zip(tensors, given, strict=True)
    ]

    def listed(prefix, types, form="{name}"):
        return ", ".join(form.format(name=f"%{prefix}{at}", type=own) for at, own in enumerate(types))

    lines = [f"func.func @main({listed('a', known, '{name}: {type}')}) -> ({', '.join(results)}) {{"]
    lines += [f"%b{at} = stablehlo.convert %a{at} : ({known[at]}) -> {own}" for at, own in enumerate(given)]
    lines += [
        f"{listed('c', results)} = call @inner({listed('b', given)})",
        f": ({', '.join(given)}) -> ({', '.join(results)})",
        f"return {listed('c', results)} : {', '.join(results)} }}",
        "func.func private @inner",
    ]
    static = jax.extend.mlir.refine_polymorphic_shapes(
        text.replace("func.func @main", "\n".join(lines)).encode(),
        enable_shape_assertions=True,
        validate_static_shapes=True,
    )
    client = jax.extend.backend.get_backend("cpu")
    options = jax.extend.backend.get_compile_options(1, 1, env_options_overrides=QUICK)
    executable = client.compile_and_load(static, client.devices()[:1], options)
    with jax.enable_x64(True):
        arrays = executable.execute([jax.device_put(x.detach().contiguous().numpy()) for x in tensors])
    return [davy.from_numpy(np.array(array)) for array in arrays]


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.embed = nn.Parameter(davy.randn(1, 1, 4)), nn.Embedding(9, 4)
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, tokens):
        first = self.first.expand(tokens.size(0), -1, -1)
        return self.layer(davy.cat([first, self.embed(tokens)], 1))[:, 0], first


def tokens_program(batch=Dim("batch")):  # noqa: B008
    davy.manual_seed(0)
    model = Tokens().eval()
    return model, davy.export.export(model, (davy.randint(9, (3, 2)),), dynamic_shapes=({0: batch},))


def test_one_module_with_an_expand_serves_every_batch():
    model, program = tokens_program()
    text = program.to_stablehlo()
    assert "tensor<?x2xi64>" in text and "dynamic_broadcast_in_dim" in text
    for batch in (0, 2, 5):
        *outputs, status = run(text, tokens := davy.randint(9, (batch, 2)))
        assert_same(outputs, model(tokens))
        assert status.tolist() == [0] * 4


def test_weights_can_be_arguments():
    model, program = tokens_program()
    state, tokens = program.stablehlo_state(embed_weights=False), davy.randint(9, (2, 2))
    text = program.to_stablehlo(embed_weights=False)
    assert state.keys() == model.state_dict().keys() and program.stablehlo_state() == {}
    model.embed.weight.data.mul_(2)
    assert_same(run(text, tokens, *state.values())[:2], model(tokens))


def test_a_bad_index_shows_in_the_status_and_a_bad_size_is_refused():
    text = tokens_program(Dim("batch", max=4))[1].to_stablehlo()
    number, index, *_ = run(text, davy.tensor([[1, 77]]))[-1].tolist()
    assert index == 77 and re.search(rf"status\[0\] == {number}: .*test_xla_export.py", text)
    with pytest.raises(Exception, match=r"exported for .*batch.* not for 5"):
        run(text, davy.zeros(5, 2, dtype=davy.int64))


def test_state_that_is_written_goes_in_and_comes_out_and_a_seed_goes_in():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), davy.randn(40, 3)
    program = davy.export.export(model, (x[:4],), dynamic_shapes=({0: Dim("batch", min=2)},))
    text, state = program.to_stablehlo(), program.stablehlo_state()
    first, again, other = (run(text, x, *state.values(), davy.tensor(seed)) for seed in (1, 1, 2))
    assert_same(first[0], model[0](x) * 2 * (first[0] != 0))
    assert_same(first[1:], [model.state_dict()[name] for name in state])
    assert len(state) == 3 and davy.equal(first[0], again[0]) and not davy.equal(first[0], other[0])


def test_what_stablehlo_cannot_express_is_named():
    class Calls(nn.Module):
        def forward(self, x, picks):
            return x[x > 0].exp() if picks else davy.linalg.svdvals(x)

    for picks, cause in ((True, "comes from data"), (False, "svd.*no StableHLO form")):
        with pytest.raises(NotImplementedError, match=cause):
            davy.export.export(Calls(), (davy.ones(2, 2), picks)).to_stablehlo()


QUICK_KEYS = ["slices", "write_slices", "any_width", "patches_of_any_width", "recurrent.0"]


@pytest.mark.parametrize("key", sorted(SAMPLES.keys() - NOT_EXPORTED) if THOROUGH else QUICK_KEYS)
def test_an_op_and_its_gradients_at_other_sizes(key):
    sample = SAMPLES[key]
    try:
        text = export(sample, symbolic=True).to_stablehlo()
    except (NotImplementedError, RuntimeError) as error:
        assert key not in QUICK_KEYS and re.search("from data|no StableHLO form|symbolic", str(error))
        pytest.skip(str(error))
    seed = [davy.tensor(0)] * ('"seed"' in text)
    for n in (5, 0):
        try:
            expected = eager(sample, n)
        except (RuntimeError, ValueError, IndexError):
            continue
        got = run(text, *sample.tensors(n), *seed)
        assert '"status"' not in text or not got.pop().any()
        assert_same(*([y.to("meta" if seed else "cpu") for y in each] for each in (got, expected)), 1e-4)
