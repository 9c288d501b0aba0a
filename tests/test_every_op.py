"""Every declared op gives eager's results on the meta device, compiled and exported."""

import io

import pytest
from oracle import assert_same
from samples import N, every_op

import davy

SAMPLES = every_op()
EXAMPLE = 3

READS_VALUES = "the result is a Python value"
SIZED_BY_VALUES = "the result's size depends on values"

NOT_ON_META = {
    **dict.fromkeys(["allclose.0", "equal.0", "is_nonzero.0"], READS_VALUES),
    **dict.fromkeys(["argwhere.0", "nonzero.0", "masked_select.0", "one_hot.0"], SIZED_BY_VALUES),
    **dict.fromkeys(["unique.0", "unique_consecutive.0", "repeat_interleave.0", "where.1"], SIZED_BY_VALUES),
    **dict.fromkeys(["bincount.0", "narrow.1", "repeat_interleave.2", "tensor_split.0"], SIZED_BY_VALUES),
    **dict.fromkeys(["ragged_narrow.0", "sequence_slice.0", "sequence_unpad.0"], SIZED_BY_VALUES),
    **dict.fromkeys(["by_mask", "write_by_mask", "unique_rows"], SIZED_BY_VALUES),
}
NOT_EXPORTED = dict.fromkeys(["allclose.0", "equal.0", "is_nonzero.0"], READS_VALUES)
NOT_EXPORTED["tensor_split.0"] = "the number of results may depend on values"

each_op = pytest.mark.parametrize("key", SAMPLES)


def with_gradients(sample, program):
    """`program`, which then also returns the gradients of its inputs."""

    def run(*tensors):
        pairs = zip(tensors, sample.specs(), strict=True)
        inputs = [tensor.detach().requires_grad_(spec.learns) for tensor, spec in pairs]
        outputs, leaves = program(*inputs), [x for x in inputs if x.requires_grad]
        tracked = [y for y in outputs if y.requires_grad]
        seeds = [y.detach().cos() for y in tracked]
        grads = davy.autograd.grad(tracked, leaves, seeds, materialize_grads=True) if tracked else ()
        return (*(y.detach() for y in outputs), *grads)

    return run


def results(program, sample, n):
    davy.manual_seed(0)
    return program(*sample.tensors(n))


def eager(sample, n):
    return results(with_gradients(sample, sample), sample, n)


class Wrapped(davy.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def forward(self, tensors):
        return self.program(*tensors)


def export(sample, symbolic):
    """The forward and backward pass as a program."""
    model = Wrapped(with_gradients(sample, sample))
    size = davy.export.Dim("n", min=0)
    sizes = [{dim: size for dim, own in enumerate(spec.shape) if own == N} for spec in sample.specs()]
    shapes = (sizes,) if symbolic else None
    return davy.export.export(model, (sample.tensors(EXAMPLE),), dynamic_shapes=shapes)


def exported(sample, symbolic):
    """That program after saving and loading."""
    davy.export.save(export(sample, symbolic), file := io.BytesIO())
    module = davy.export.load(io.BytesIO(file.getvalue())).module()
    return lambda *tensors: module(list(tensors))


@pytest.fixture
def everything_deferred():
    before = davy._C._defer_everything(True)
    yield
    davy._C._defer_everything(before)


@each_op
def test_meta(key):
    sample = SAMPLES[key]
    expected = [y.to("meta") for y in eager(sample, EXAMPLE)]
    inputs = [x.to("meta") for x in sample.tensors(EXAMPLE)]
    with davy.device("meta"):
        if key in NOT_ON_META:
            with pytest.raises((RuntimeError, NotImplementedError), match="meta"):
                sample(*inputs)
        else:
            assert_same(with_gradients(sample, sample)(*inputs), expected)


@each_op
@pytest.mark.usefixtures("everything_deferred")
def test_compile(key):
    sample = SAMPLES[key]
    backward_inside = davy.compile(with_gradients(sample, sample))
    backward_outside = with_gradients(sample, davy.compile(sample))
    # The second call of a size runs a cached plan.
    for n in (EXAMPLE, EXAMPLE, 5):
        for program in (backward_inside, backward_outside):
            assert_same(results(program, sample, n), eager(sample, n))


@each_op
def test_export(key):
    sample = SAMPLES[key]
    if key in NOT_EXPORTED:
        with pytest.raises(RuntimeError, match="value"):
            exported(sample, symbolic=False)
        return
    program = exported(sample, symbolic=False)
    assert_same(results(program, sample, EXAMPLE), eager(sample, EXAMPLE))


@pytest.mark.parametrize("key", [key for key in SAMPLES if key not in NOT_EXPORTED])
def test_export_serves_every_size(key):
    sample = SAMPLES[key]
    program = exported(sample, symbolic=True)
    for n in (EXAMPLE, 6, 1, 0):
        try:
            expected = eager(sample, n)
        except (RuntimeError, ValueError, IndexError):
            assert n < 2
            with pytest.raises((RuntimeError, ValueError, IndexError)):
                results(program, sample, n)
        else:
            assert_same(results(program, sample, n), expected)
