"""Tensors print as PyTorch's do, character for character."""

import math

import numpy as np
import pytest
import torch

import davy

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


@pytest.fixture(autouse=True)
def default_options():
    yield
    for library in (davy, torch):
        library.set_printoptions(profile="default")
        library.set_default_dtype(library.float32)


def assert_prints_alike(make):
    assert repr(make(davy)) == repr(make(torch))


def random_values(rng, dtype):
    shape = rng.choice([1, 2, 3, 5, 7, 12, 40], rng.integers(4))
    if dtype == "bool" or "int" in dtype:
        return rng.integers(0 if dtype in ("bool", "uint8") else -127, rng.choice([2, 20, 127]), shape)

    def reals():
        values = np.array(rng.choice([rng.normal, rng.uniform])(1, 2, shape) * 10.0 ** rng.integers(-6, 10))
        values = np.array(values.round()) if rng.random() < 0.3 else values
        for special in rng.choice([0.0, -0.0, math.nan, math.inf, -math.inf], rng.integers(3)):
            values[rng.random(shape) < 0.2] = special
        return values

    return np.vectorize(complex)(reals(), reals()) if "complex" in dtype else reals()


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_random_tensors_under_random_options(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    choices = dict(precision=[0, 2, 8], threshold=[5, 100], edgeitems=[1, 2, 4], linewidth=[5, 40, 200])
    choices |= dict(sci_mode=[True, False], profile=["short"])
    for _ in range(80):
        options = {
            name: values[rng.integers(len(values))] for name, values in choices.items() if rng.random() < 0.25
        }
        values, texts = np.asarray(random_values(rng, dtype)), []
        for library in (davy, torch):
            library.set_printoptions(**{"profile": "default"} | options)
            texts.append(repr(library.from_numpy(values).to(getattr(library, dtype))))
        assert texts[0] == texts[1], options


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("default", ["float32", "float64"])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_when_size_and_dtype_are_shown(dtype, default, device):
    for library in (davy, torch):
        library.set_default_dtype(getattr(library, default))
    for shape in [(), (0,), (2, 0), (2, 3)]:
        assert_prints_alike(
            lambda lib, shape=shape: lib.ones(shape, dtype=getattr(lib, dtype), device=device)
        )


@pytest.mark.parametrize("length", range(1, 20))
def test_notes_wrap_at_the_end_of_a_line(length):
    for rows in ((), (2,)):
        shape = (*rows, length)
        assert_prints_alike(lambda lib, shape=shape: lib.ones(shape, dtype=lib.float64, requires_grad=True))
        assert_prints_alike(
            lambda lib, shape=shape: lib.ones(shape, dtype=lib.float64, requires_grad=True).exp()
        )


def test_parameters_and_subclasses():
    assert_prints_alike(lambda lib: lib.nn.Parameter(lib.eye(2)))
    assert_prints_alike(lambda lib: lib.nn.Parameter(lib.eye(2), requires_grad=False))
    assert_prints_alike(lambda lib: type("Frozen", (lib.nn.Parameter,), {})(lib.eye(2)))
    assert_prints_alike(
        lambda lib: lib.Tensor._make_subclass(type("Image", (lib.Tensor,), {}), lib.eye(2), False)
    )


def test_a_summary_reads_only_the_edges():
    assert_prints_alike(lambda lib: lib.arange(7.0).view(7, 1, 1).expand(7, 10**8, 10**8))


@pytest.mark.parametrize("options", [dict(edgeitems=0), dict(profile="full"), dict(threshold=math.inf)])
def test_extreme_summaries(options):
    for library in (davy, torch):
        library.set_printoptions(**options)
    assert_prints_alike(lambda lib: lib.arange(4.0))
    assert_prints_alike(lambda lib: lib.arange(1200.0))
    assert_prints_alike(lambda lib: lib.arange(1200).view(3, 400))


def test_bad_options_change_nothing():
    for options in (dict(precision=-1), dict(profile="long", precision=1)):
        with pytest.raises(ValueError, match="set_printoptions"):
            davy.set_printoptions(**options)
    assert_prints_alike(lambda lib: lib.tensor(0.5))


def test_a_tensor_with_endless_edges_shows_its_size():
    assert repr(davy.zeros(1).expand([7] * 20)).split() == f"tensor(..., size={(7,) * 20})".split()
