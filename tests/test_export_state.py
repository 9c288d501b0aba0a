"""What a module does to its own tensors, besides writing them in place."""

import copy
import pickle

import numpy as np
import pytest
from oracle import assert_same

import davy
from davy.export import export


class Stateful(davy.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.weight, self.step = davy.nn.Parameter(davy.ones(2, 2)), step
        self.register_buffer("total", davy.arange(4.0).view(2, 2))
        self.register_buffer("later", None)
        self.count, self.cache = davy.zeros(()), {}

    def forward(self, x):
        return self.step(self, x)


def data_assigned(self, x):
    self.total.data = 0.5 * self.total + x
    return self.total * 1


def transposed(self, x):
    return self.total.t_() + x


def old_value_returned(self, x):
    old, self.total = self.total, self.total + x
    return old


def cached(self, x):
    return x + self.cache.setdefault("positions", davy.arange(2.0))


def written_with_history(self, x):
    return self.total.add_(x * self.weight).detach() * 1


def array_reused(self, x):
    scratch = np.zeros(2, np.float32)
    first = davy.tensor(scratch)
    scratch += 1
    return x + first


@pytest.mark.parametrize(
    "step", [data_assigned, transposed, old_value_returned, cached, written_with_history, array_reused]
)
def test_the_program_repeats_it_and_the_module_is_unharmed(step):
    eager, recorded, x = Stateful(step), Stateful(step), davy.ones(2, 2)
    program = export(recorded, (x,)).module()
    assert recorded.total.is_leaf and not recorded.cache
    for call in (program, program, recorded):
        assert_same([call(x), recorded.total], [eager(x), eager.total])


@pytest.mark.parametrize(
    ("step", "match"),
    [
        (lambda self, x: x + self.count.item(), "value is read"),
        (lambda self, x: setattr(self, "later", x), "'later' is None"),
        (lambda self, x: self.total.unsqueeze_(0), "'total' may only"),
        (lambda self, x: davy.manual_seed(0), "cannot seed"),
    ],
)
def test_what_a_program_cannot_repeat_is_refused(step, match):
    model = Stateful(step)
    with pytest.raises(RuntimeError, match=match):
        export(model, (davy.ones(2, 2),))
    assert model.total.tolist() == [[0, 1], [2, 3]]


def test_an_assignment_may_not_reach_a_second_name():
    model = Stateful(old_value_returned)
    model.start = model.total
    with pytest.raises(RuntimeError, match="'start'"):
        export(model, (davy.ones(2, 2),))


def test_an_executor_notices_replaced_weights_and_rows_that_it_cannot_order():
    model = Stateful(lambda self, x: davy.cat([x, x]) @ self.weight)
    executor = davy.Executor(model, {"x": davy.ones(4, 2)}, replicas=2)
    with pytest.raises(ValueError, match="2\\*batch"):
        executor.run([davy.ones(4, 2)], ["output"])
    model.weight = davy.nn.Parameter(davy.zeros(2, 2))
    with pytest.raises(RuntimeError, match="'weight'"):
        executor.run([davy.ones(4, 2)])


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_of_a_program_has_state_of_its_own(copied):
    x = davy.ones(2, 2)
    module = export(Stateful(data_assigned), (x,)).module()
    twin = copied(module)
    first = module(x)
    assert_same(twin(x), first)


def test_an_empty_tensor_grows_to_take_a_result():
    model = Stateful(lambda self, x: davy.add(x, 1, out=x.new_empty(0)) * 2)
    program = export(model, (davy.ones(3, 2),), dynamic_shapes=({0: davy.export.Dim("n")},))
    assert_same(program.module()(x := davy.randn(5, 2)), model(x))


def test_a_read_only_input_is_refused_before_another_is_written():
    class Increment(davy.nn.Module):
        def forward(self, x, y):
            return x.add_(1), y.add_(1)

    program = davy.export.export(Increment(), (davy.ones(2), davy.ones(2))).module()
    x = davy.ones(2)
    with pytest.raises(RuntimeError, match=r"input 'y'.*read-only"):
        program(x, davy.frombuffer(bytes(8), dtype=davy.float32))
    assert x.tolist() == [1, 1]
