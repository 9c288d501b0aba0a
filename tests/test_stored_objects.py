"""Pickles name davy's classes and functions, even private ones, so those of a release must stay.

`python tests/test_stored_objects.py N` writes the files of a new version N. It never writes over one.
"""

import collections
import inspect
import lzma
import pickle
import sys
from pathlib import Path

import pytest
from oracle import assert_same
from test_checkpoints import FIXTURES, everything

import davy
from davy import distributions, nn

X = davy.tensor([[1.0, 0.5], [-0.5, 2.0]])
PLACES = """
    davy davy.Tensor davy.nn davy.nn.functional davy.nn.init davy.nn.utils davy.nn.utils.rnn
    davy.nn.utils.prune davy.optim davy.optim.lr_scheduler davy.optim.swa_utils davy.distributions
    davy.linalg davy.fft davy.special davy.utils.data
""".split()


def public_definitions():
    """Every class and function that pickles by its name, with the path at which users find it."""
    for place in PLACES:
        owner = eval(place)
        for name in (name for name in dir(owner) if not name.startswith("_")):
            value = getattr(owner, name, None)
            if inspect.isclass(value) or inspect.isroutine(value):
                try:
                    yield f"{place}.{name}", pickle.loads(pickle.dumps(value))
                except (pickle.PicklingError, AttributeError, TypeError):
                    continue


def own_objects():
    davy.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2), nn.GRU(2, 1))
    optimiser = davy.optim.AdamW(model.parameters())
    model(X)[0].sum().backward()
    optimiser.step()
    program = davy.export.export(model[1], (X,))
    flow = distributions.TransformedDistribution(
        distributions.Exponential(X.abs()), [distributions.ExpTransform().inv]
    )
    return {
        "tensors": everything(davy),
        "model": model,
        "optimiser": optimiser,
        "schedule": davy.optim.lr_scheduler.CosineAnnealingLR(optimiser, 10),
        "layers": [
            nn.TransformerEncoderLayer(2, 1, 2, dropout=0),
            nn.utils.spectral_norm(nn.Linear(2, 2)),
            davy.compile(nn.Linear(2, 2)),
            program.module(),
        ],
        "lazy": nn.LazyLinear(3),
        "loaded": model.load_state_dict({}, strict=False),
        "distribution": flow,
        "scaler": davy.amp.GradScaler("cpu", 8.0),
        "program": program,
        "dim": davy.export.Dim("n", max=9),
        "limits": davy.finfo(davy.float16),
        "layout": davy.strided,
        "generator": davy.Generator().manual_seed(1),
        "ragged": davy.ragged.Ragged(davy.arange(3), [davy.tensor([0, 1, 3])]),
        "vocabulary": davy.data.Vocabulary(["Word"], lowercase=True),
    }


def exported_size(own):
    program = davy.export.export(nn.ReLU(), (X,), dynamic_shapes=({0: own["dim"]},))
    return program.module()(davy.ones(9, 2))


USES = [
    lambda own: {name: value for name, value in own["tensors"].items() if name != "meta"},
    lambda own: own["model"](X),
    lambda own: own["optimiser"].state_dict()["state"],
    lambda own: [layer(X) for layer in own["layers"]],
    lambda own: (list(own["lazy"](X).shape), own["loaded"].missing_keys),
    lambda own: own["distribution"].log_prob(X),
    lambda own: own["scaler"].scale(X),
    lambda own: own["program"].module()(X),
    exported_size,
    lambda own: (own["limits"].max, own["layout"] is davy.strided),
    lambda own: davy.rand(3, generator=own["generator"]),
    lambda own: (own["ragged"].values, *own["ragged"].offsets),
    lambda own: own["vocabulary"].encode("a WORD"),
    lambda own: (own["optimiser"].step(), own["schedule"].step(), own["schedule"].get_last_lr()),
]


@pytest.mark.parametrize("suffix", ["pkl", "pt"])
def test_stored_objects_work_as_new_ones(suffix):
    path = FIXTURES / f"objects-v1.{suffix}"
    found = pickle.loads(path.read_bytes()) if suffix == "pkl" else davy.load(path, weights_only=False)
    wanted = own_objects()
    for use in USES:
        assert_same(use(found), use(wanted), tolerance=1e-3)


def test_stored_names_of_classes_and_functions_mean_what_they_meant():
    found = pickle.loads(lzma.decompress((FIXTURES / "definitions-v1.pkl.xz").read_bytes()))
    assert len(found) > 1000 and [path for path, value in found.items() if value != eval(path)] == []


Pair = collections.namedtuple("Pair", ["total", "rows"])


class EveryKind(nn.Module):
    """Takes or gives each kind of thing that a program's signature has."""

    def forward(self, words, scale, dtype, options):
        total = davy.ragged.pool(words, "sum").to(options["device"], dtype) * scale
        return collections.OrderedDict(pair=Pair(total, total.shape[0]), more=[total.shape, None, words])


def arguments(*offsets):
    words = davy.ragged.Ragged(davy.arange(float(offsets[-1])), [davy.tensor(offsets)])
    return words, 2.5, davy.float64, {"device": davy.device("cpu")}


def test_a_stored_signature_of_every_kind_works():
    extra, given = {"note": ""}, arguments(0, 2, 2, 5)
    found = davy.export.load(FIXTURES / "signature-v1.davy", extra_files=extra).module()(*given)
    wanted = EveryKind()(*given)
    assert type(found) is collections.OrderedDict and found["pair"]._fields == Pair._fields
    assert_same([*found["pair"], *found["more"][:2]], [*wanted["pair"], *wanted["more"][:2]])
    assert found["more"][2].tolist() == given[0].tolist() and extra == {"note": "kept"}


if __name__ == "__main__":

    def new(name, suffix):
        return Path(FIXTURES, f"{name}-v{sys.argv[1]}.{suffix}").open("xb")

    with new("objects", "pkl") as plain, new("objects", "pt") as saved:
        pickle.dump(own_objects(), plain), davy.save(own_objects(), saved)
    with new("definitions", "pkl.xz") as file:
        file.write(lzma.compress(pickle.dumps(dict(public_definitions()))))
    with new("signature", "davy") as file:
        shapes = ({0: davy.export.Dim("batch")}, None, None, None)
        program = davy.export.export(EveryKind(), arguments(0, 1, 3), dynamic_shapes=shapes)
        davy.export.save(program, file, extra_files={"note": "kept"})
