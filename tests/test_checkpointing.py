"""`utils.checkpoint`, and the hooks of `autograd.graph` on which it stands."""

import gc
import weakref

import pytest
import torch.utils.checkpoint  # noqa: F401
from oracle import assert_same, check, check_raises, values

import davy
import davy.utils.checkpoint

both_forms = pytest.mark.parametrize("reentrant", [True, False])


def checkpoint(lib, *args, reentrant=False, **kwargs):
    return lib.utils.checkpoint.checkpoint(*args, use_reentrant=reentrant, **kwargs)


def block(lib):
    nn = lib.nn
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.5), nn.Linear(8, 4))


def gradients(model, *tensors):
    return [x.grad for x in (*model.parameters(), *tensors)]


@both_forms
@pytest.mark.parametrize("preserve", [True, False])
def test_gradients_buffers_and_the_random_stream(reentrant, preserve):
    def program(lib):
        model, x = block(lib).double(), lib.rand(5, 4).double().requires_grad_()
        y = checkpoint(lib, model, x * 2, reentrant=reentrant, preserve_rng_state=preserve)
        between = lib.rand(2)
        y.square().sum().backward(retain_graph=True)
        y.sum().backward()
        return y, between, lib.rand(2), gradients(model[2:], x), model.state_dict()

    check(program)


@both_forms
def test_nesting_and_other_values_among_the_tensors(reentrant):
    def program(lib):
        x, weight = lib.rand(3, requires_grad=True), lib.rand(3, requires_grad=True)

        def outer(x, power, mask):
            y = checkpoint(lib, lambda x: (x * weight).sin().exp(), x.cos(), reentrant=reentrant)
            return (y**power).masked_fill(mask, 0), "text", y.argmax(), y.tanh()

        results = checkpoint(lib, outer, x, 3, x > 0.5, reentrant=reentrant)
        results[0].sum().backward()
        return results, x.grad, weight.grad

    check(program)


def test_higher_derivatives_keywords_and_a_gradient_inside():
    def program(lib, x, y):
        def energy(a, *, b):
            (slope,) = lib.autograd.grad((a * b).sin().sum(), a, create_graph=True)
            return (slope * a).exp()

        return checkpoint(lib, energy, x * 1, b=y)

    check(program, values(3), values(3, seed=1), order=2)


@both_forms
def test_the_second_run_has_the_first_ones_autocast(reentrant):
    def run(wrap):
        davy.manual_seed(0)
        model, x = block(davy), davy.rand(5, 4, requires_grad=True)
        with davy.autocast("cpu"):
            y = wrap(model, x)
        y.float().square().sum().backward()
        return y, gradients(model, x)

    expected = run(lambda model, x: model(x))
    assert_same(run(lambda model, x: checkpoint(davy, model, x, reentrant=reentrant)), expected, 0)


@both_forms
def test_under_compile(reentrant):
    def run(wrap):
        davy.manual_seed(0)
        model, x = block(davy)[2:], davy.rand(5, 8, requires_grad=True)
        y = wrap(lambda x: checkpoint(davy, model, x.exp(), reentrant=reentrant).square().sum())(x)
        y.backward()
        return y, gradients(model, x), davy.rand(1)

    before = davy._C._defer_everything(True)
    try:
        assert_same(run(davy.compile), run(lambda function: function))
    finally:
        davy._C._defer_everything(before)


@both_forms
def test_activations_are_freed_without_the_collector(reentrant):
    arrays = []

    def function(x):
        array = values(3)
        arrays.append(weakref.ref(array))
        return (x * davy.from_numpy(array)).sin()

    x = davy.ones(3, dtype=davy.float64, requires_grad=True)
    gc.disable()
    try:
        kept, y = function(x), checkpoint(davy, function, x, reentrant=reentrant)
        assert [array() is None for array in arrays] == [False, True]
        (y + kept).sum().backward()
        assert [array() is None for array in arrays] == [True] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("early_stop", [True, False])
def test_the_second_run_stops_early(early_stop):
    def program(lib, x):
        reached = []

        def function(x):
            y = x.sin().cos()
            reached.append(1)
            return y + 1

        checkpoint(lib, function, x.requires_grad_(), early_stop=early_stop).sum().backward()
        return reached, x.grad

    check(program, values(3), order=0)


@both_forms
def test_sequential(reentrant):
    def program(lib):
        model, x = block(lib), lib.rand(5, 4, requires_grad=True)
        y = lib.utils.checkpoint.checkpoint_sequential(model, 2, x, use_reentrant=reentrant)
        y.square().sum().backward()
        return y, gradients(model[2:], x)

    check(program)


def test_refusals():
    def changing(lib):
        sizes = iter([3, 2])
        checkpoint(lib, lambda x: x[: next(sizes)].sin(), lib.ones(3, requires_grad=True)).sum().backward()

    def overwritten(lib):
        x = lib.ones(3, requires_grad=True) * 2
        y = checkpoint(lib, lib.sin, x)
        x.add_(1)
        y.sum().backward()

    def limited(lib):
        x = lib.ones(3, requires_grad=True)
        lib.autograd.grad(checkpoint(lib, lib.sin, x, reentrant=True).sum(), x)

    with pytest.raises(davy.utils.checkpoint.CheckpointError, match=r"float32\[3\].*float32\[2\]"):
        changing(davy)
    check_raises(overwritten, match="inplace")
    check_raises(limited, match="use_reentrant=False")
    check_raises(lambda lib: checkpoint(lib, lib.sin, lib.ones(1), reentrant=True, key=1), match="key")


def test_saved_tensors_go_through_the_hooks():
    def program(lib, x, y):
        class Cube(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, grad):
                return 3 * ctx.saved_tensors[0] ** 2 * grad

        graph, shapes = lib.autograd.graph, []

        def pack(tensor):
            shapes.append(list(tensor.shape))
            return tensor.detach().float()

        with graph.saved_tensors_hooks(pack, lambda packed: packed.double()):
            z = (Cube.apply(x) * y).exp()
            with graph.save_on_cpu():
                z = z.sin()
        return z.cos(), sorted(shapes)

    check(program, values(3) / 2, values(2, 1), order=2)


def test_a_hook_that_fails_or_gives_something_else():
    x, hooks = davy.ones(3, requires_grad=True), davy.autograd.graph.saved_tensors_hooks
    with hooks(lambda tensor: 1 / 0, None), pytest.raises(ZeroDivisionError):
        x.sin()
    for unpack, error in (lambda tensor: tensor[1:], RuntimeError), (lambda tensor: None, TypeError):
        with hooks(lambda tensor: tensor, unpack):
            y = x.sin().sum()
        with pytest.raises(error):
            y.backward()
    with (
        davy.autograd.graph.disable_saved_tensors_hooks("not here"),
        pytest.raises(RuntimeError, match="not here"),
    ):
        checkpoint(davy, davy.sin, x)


def test_debugging_can_be_switched_on_from_outside():
    tools, x, sizes = davy.utils.checkpoint, davy.ones(3, requires_grad=True), iter([2, 3])
    with tools.set_checkpoint_debug_enabled(True):
        y = tools.checkpoint(lambda x: x[: next(sizes)].exp(), x, use_reentrant=False)
    with pytest.raises(tools.CheckpointError, match="second run:"):
        y.sum().backward()
