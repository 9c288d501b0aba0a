"""Modules that learn their sizes late. `test_layers.py` compares what they then compute."""

import copy
import pickle

import pytest
from oracle import assert_same, check, check_raises

import davy


def model(lib):
    nn = lib.nn
    return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))


@pytest.mark.parametrize("twin", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_an_optimiser_made_before_the_first_call_trains_the_layers(twin):
    def program(lib):
        # PyTorch cannot deep-copy an uninitialised buffer.
        net = (twin(model(lib)) if lib is davy else model(lib)).double()
        optimiser, before = lib.optim.SGD(net.parameters(), 0.1), repr(net.state_dict())
        net(lib.randn(4, 2, 5, dtype=lib.float64)).square().sum().backward()
        optimiser.step()
        return (
            before,
            repr(net),
            net.state_dict(),
            [type(x).__name__ for x in [*net.parameters(), *net.buffers()]],
        )

    check(program, tolerance=1e-9)


def test_a_state_dict_gives_the_sizes():
    trained, fresh, x = model(davy), model(davy), davy.randn(4, 2, 5)
    fresh.load_state_dict(trained.state_dict())
    trained(x)
    with pytest.raises(RuntimeError, match="uninitialised"):
        trained.load_state_dict(fresh.state_dict())
    fresh.load_state_dict(trained.state_dict())
    assert_same(fresh.eval()(x), trained.eval()(x))
    assert repr(fresh) == repr(trained)


def test_a_lazy_module_of_the_users():
    def program(lib):
        class Shift(lib.nn.modules.lazy.LazyModuleMixin, lib.nn.Module):
            def __init__(self):
                super().__init__()
                self.by = lib.nn.UninitializedBuffer()

            def initialize_parameters(self, x):
                self.by.materialize(x.shape)
                self.by.copy_(x)

            def forward(self, x):
                return x - self.by

        shift = Shift()
        return shift.has_uninitialized_params(), shift(x=lib.rand(3)), shift(lib.rand(3)), shift.state_dict()

    check(program)


@pytest.mark.parametrize(
    "text", ["w.shape", "w + 1", "w.numel()", "lib.nn.init.normal_(w)", "lib.cat([w, w])"]
)
def test_an_uninitialised_parameter_refuses_use(text):
    check_raises(
        lambda lib: eval(text, {"lib": lib, "w": lib.nn.UninitializedParameter()}), match="Uninitialized"
    )
