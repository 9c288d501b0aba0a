"""Exported programs against eager mode: calls, state, conditions and text."""

import collections
import copy
import math
import re
import threading

import numpy as np
import pytest
from oracle import assert_same, values

import davy
from davy import nn
from davy.export import Dim, export
from davy.export._record import record

N = Dim("n")


def tensor(*shape, **options):
    return davy.from_numpy(values(*shape, **options))


def exported(function, *examples, shapes=None):
    return record(function, examples, None, shapes or [{0: N}] * len(examples)).module()


def test_a_broken_input_is_named_with_its_dimension_and_condition():
    def function(x, y):
        return x[:, 0] + y[1:] if x.shape[0] > 2 else x

    n = Dim("n", min=1, max=9)
    run = exported(function, tensor(4, 3), tensor(5), shapes=[{0: n}, {0: n + 1}])
    assert_same(run(tensor(3, 3), tensor(4)), function(tensor(3, 3), tensor(4)))
    for x, y, message in [
        (tensor(2, 3), tensor(3), "relies on n >= 3.*n = 2 from dimension 0 of input 'x'"),
        (tensor(10, 3), tensor(11), "1 <= n <= 9.*n = 10 from dimension 0 of input 'x'"),
        (tensor(4, 3), tensor(4), r"dimension 0 of input 'y' must have size n \+ 1, but has 4; n = 4"),
        (tensor(4, 2), tensor(5), "dimension 1 of input 'x' must have size 3, but has 2"),
        (tensor(4), tensor(5), "input 'x' must have 2 dimensions"),
        (tensor(4, 3).float(), tensor(5), "input 'x' must be float64, not float32"),
        (tensor(4, 3).to("meta"), tensor(5), "input 'x' must be on cpu"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run(x, y)


def test_derived_and_automatic_dimensions():
    run = exported(lambda x: x[1:].view(-1, 2), tensor(7), shapes=[(2 * N + 1,)])
    assert [run(tensor(size)).shape[0] for size in (1, 3, 11)] == [0, 1, 5]
    with pytest.raises(RuntimeError, match=r"size 4, which is not of the form 2\*n \+ 1"):
        run(tensor(4))
    run = exported(lambda x, y: x + y, tensor(4, 3), tensor(4, 1), shapes=[[Dim.AUTO] * 2] * 2)
    assert_same(run(tensor(2, 5), tensor(2, 1)), tensor(2, 5) + tensor(2, 1))
    with pytest.raises(RuntimeError, match=r"dimension 0 of input 'x'.*dimension 0 of input 'y'"):
        run(tensor(2, 5), tensor(3, 1))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": None}, "expected entries for"),
        ([{2: N}, None], "none is 2"),
        ([{0: N}, {0: N}], "n = 5, but another gives 4"),
        ([{0: Dim("n", max=3)}, None], "n = 4, which breaks"),
        ([{0: 2 * N + 1}, None], "not of the form"),
        ([{0: Dim("u0")}, None], "reserved"),
        ([{0: 7}, None], "its size 4"),
    ],
)
def test_wrong_dynamic_shapes_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        exported(lambda x, y: x, tensor(4), tensor(5), shapes=shapes)
    assert not davy.compiler.is_exporting()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x.nonzero().shape[0] else -x,
        lambda x: x if (x > 0).sum().item() > 2 else -x,
        lambda x: x.tolist(),
        lambda x: x.numpy(),
        lambda x: x * len(x),
        lambda x: x * int(x.shape[0]),
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: [x for _ in range(x.shape[0])],
        lambda x: x if x.shape[0] / 2 > 1 else -x,
    ],
)
def test_nothing_is_frozen_in_silence_and_the_error_names_the_line(function):
    with pytest.raises(RuntimeError, match=re.escape(f"{__file__}:{function.__code__.co_firstlineno}")):
        exported(function, tensor(4))


def test_checks_let_a_branch_rely_on_a_size_from_data():
    def function(x):
        kept = x[x > 0]
        count = kept.shape[0]
        davy._check((count > 1) & (count != 5))
        return kept[1] if count >= 2 and count != 5 else kept

    run = exported(function, tensor(4))
    assert run(davy.tensor([1.0, -2, 3], dtype=davy.float64)) == 3
    with pytest.raises(RuntimeError, match=r"relies on u0 >= 2.*u0 = 1 from the data, after .*test_export"):
        run(davy.tensor([1.0, -2], dtype=davy.float64))
    with pytest.raises(RuntimeError, match="cannot be negative; u0 = -3"):
        exported(lambda x: davy.zeros(x.sum()), davy.tensor([2]))(davy.tensor([-3]))
    with pytest.raises(RuntimeError, match="no good"):
        davy._check(False, lambda: "no good")


def test_a_tensor_prints_its_symbolic_shape():
    assert exported(lambda x: repr(x[1:]), tensor(4))(tensor(2)).startswith(
        "tensor(..., size=(max(0, n - 1),)"
    )


def test_a_size_whose_formula_keeps_doubling_is_refused():
    def function(x):
        for _ in range(60):
            x = x[x.shape[0] // 30 :]
        return x

    with pytest.raises(RuntimeError, match="formula grows too long"):
        exported(function, tensor(900))


def test_squeeze_does_not_assume_that_a_size_is_not_one():
    run = exported(lambda x: x.squeeze(), tensor(4, 1))
    assert run(tensor(0, 1)).shape == (0,)
    with pytest.raises(RuntimeError, match="n != 1"):
        run(tensor(1, 1))


Pair = collections.namedtuple("Pair", "low high")


class Nested(nn.Module):
    def forward(self, batch, scale, *rest, unused=0, mode="sum"):
        x, (y, _) = batch["x"], batch["pair"]
        total = getattr(x * scale + y + sum(rest), mode)()
        return {"total": total, "parts": [Pair(x, None), x.max(1)], "shape": x.shape, "half": x.shape[0] / 2}


def test_nested_arguments_and_results():
    def call(size):
        return {"x": tensor(size, 2), "pair": (tensor(2), None)}, 2, tensor(size, 1)

    shapes = {"batch": {"x": {0: N}}, "rest": [{0: N}]}
    run = export(Nested(), call(3), {"mode": "mean"}, dynamic_shapes=shapes).module()
    result = run(*call(6), mode="mean")
    assert_same(result, Nested()(*call(6), mode="mean"))
    assert type(result["parts"][0]) is Pair and result["parts"][1].indices.shape == (6,)
    batch, _, rest = call(2)
    with pytest.raises(RuntimeError, match=r"'scale' was exported as the constant 2, but is 2\.0"):
        run(batch, 2.0, rest, mode="mean")
    with pytest.raises(TypeError, match="'batch' must be a dict with the keys"):
        run({"x": rest}, 2, rest, mode="mean")
    with pytest.raises(TypeError, match="mode"):
        run(batch, 2, rest)
    with pytest.raises(TypeError, match="'output' is a object"):
        exported(lambda x: object(), rest)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.head = nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5)
        self.head.weight = self.table.weight
        self.register_buffer("seen", davy.zeros(()))
        self.calls = davy.zeros(())

    def forward(self, index, check):
        self.seen = self.seen + index.shape[0]
        self.calls += 1
        offset = davy.tensor([1.0, 2, 3])
        offset += self.calls
        return self.head(self.norm(self.table(index)) + offset).index_select(1, check)


def test_state_is_shared_and_written_back_only_by_a_run_that_succeeds():
    model, good = Stateful(), davy.tensor([1])
    twin = copy.deepcopy(model)
    program = export(model, (davy.tensor([0, 1, 2]), good), dynamic_shapes=({0: N}, None))
    run = program.module()
    assert list(program.state_dict) == list(run.state_dict()) == list(model.state_dict())
    assert run.head.weight is run.table.weight
    for index in ([1, 2], [4, 0, 3, 3, 1]):
        with pytest.raises(IndexError, match="77"):
            run(davy.tensor(index), davy.tensor([77]))
        assert_same(run(davy.tensor(index), good), twin(davy.tensor(index), good))
        assert_same([model.state_dict(), model.calls], [twin.state_dict(), twin.calls])
        for each in (model, twin):
            each.head.bias.data.add_(1)
    with pytest.raises(NotImplementedError, match="cannot be replaced"):
        run.seen = davy.ones(())
    with pytest.raises(RuntimeError, match="converted"):
        run.double()(davy.tensor([1, 2]), good)


def test_threads_lose_no_update():
    model = Stateful()
    run = export(model, (davy.tensor([0, 1]), davy.tensor([1])), dynamic_shapes=({0: N}, None)).module()

    def work(size):
        for _ in range(20):
            run(davy.arange(size), davy.tensor([1]))

    threads = [threading.Thread(target=work, args=(size,)) for size in (2, 3, 4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert model.seen == 20 * 9


def test_inputs_are_written_back_and_constants_stay():
    def function(x, y):
        x[:, 0] += y
        return davy.tensor([1.0, 2])

    run = exported(function, tensor(3, 2), tensor(3))
    ours, theirs = tensor(4, 6), tensor(4, 6)
    run(ours.t()[1:, ::2], tensor(5)).zero_()
    function(theirs.t()[1:, ::2], tensor(5))
    assert_same(ours, theirs)
    assert run(tensor(1, 2), tensor(1)).tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="'x' shares memory with input 'y'"):
        run(ours[:, :2], ours[:, 1])
    with pytest.raises(RuntimeError, match="share one address"):
        run(tensor(2).expand(3, 2), tensor(3))


class Trainer(nn.Module):
    def __init__(self, optimizer):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(4, 2)).double()
        self.optimizer = optimizer(self.net.parameters())

    def forward(self, x, y):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.net(x), y)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


@pytest.mark.parametrize(
    "optimizer",
    [lambda all: davy.optim.SGD(all, 0.1, momentum=0.9), lambda all: davy.optim.AdamW(all, 0.1, eps=1e-3)],
)
def test_a_training_step_is_a_program(optimizer):
    def batch(size):
        return tensor(size, 3), tensor(size, dtype="int64", low=0, high=2)

    model = Trainer(optimizer)
    with pytest.raises(RuntimeError, match="take one step first"):
        export(model, batch(4))
    assert not model.optimizer.state and model.net[0].weight.grad is None
    model(*batch(4))
    twin, grad = copy.deepcopy(model), model.net[0].weight.grad
    run = export(model, batch(4), dynamic_shapes=({0: N}, {0: N})).module()
    assert model.net[0].weight.grad is grad
    for size in (5, 2, 9):
        assert_same(run(*batch(size)), twin(*batch(size)))
    assert_same(model.state_dict(), twin.state_dict(), 1e-7)


def test_gradients_are_never_dropped_in_silence():
    x = tensor(2, 3).requires_grad_()
    for run in (
        exported(lambda x: x * 2, tensor(4, 3)),
        export(nn.Linear(3, 3).double(), (x.detach(),)).module(),
    ):
        with pytest.raises(NotImplementedError, match="exported program"):
            (run(x) + x).sum().backward()
        with davy.no_grad():
            assert not run(x).requires_grad
    assert run(x.detach()).requires_grad


def test_intermediate_values_have_names():
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU(True), nn.Sequential(nn.Tanh())).double()
    program, x = export(model, (tensor(4, 3),), dynamic_shapes=({0: N},)), tensor(6, 3)
    node = re.search(r"tanh_\d+", str(program))[0]
    fetched = davy.Executor(program).run([x], ["0", "1", "2.0", node, "0.bias"])
    assert_same(list(fetched), [model[0](x), model[:2](x), model(x), model(x), model[0].bias])


def test_random_ops_follow_the_seed():
    def function(x):
        return nn.functional.dropout(x, 0.5)[davy.randperm(x.shape[0])] + davy.randn(
            x.shape[0], 1, dtype=x.dtype
        )

    run = exported(function, tensor(4, 3))
    results = []
    for each in (run, function):
        davy.manual_seed(3)
        results.append([each(tensor(size, 3)) for size in (5, 5, 0, 20)])
    assert_same(*results)


def test_text_and_drawing():
    key = 'a"]; \\N &lt;\n'
    program = record(lambda x: x[key][x[key] > 0][:3] * 2, ({key: tensor(4)},), None, [{key: {0: N}}])
    assert all(part in str(program) for part in ("float64[n]", "size u0 = ", "float64[min(3, u0)] = mul("))
    dot = program.graph.to_dot()
    assert r'label="x.a\"]; \\N &amp;lt;\n: float64[n]"' in dot
    assert all(re.fullmatch(r'([^"]|"([^"\\]|\\.)*")*', line) for line in dot.splitlines())


def test_an_exported_program_runs_inside_a_compiled_call_but_not_an_export():
    run = exported(lambda x: x + 1, tensor(4))
    x = tensor(1 << 17)
    assert_same(davy.compile(lambda x: run(x * 2) * 3)(x), (x * 2 + 1) * 3)
    with pytest.raises(NotImplementedError, match="inside another export"):
        exported(lambda x: run(x), x)


def test_a_long_program_with_many_stages():
    def function(x):
        for _ in range(50):
            x = x[x > 0.5]
            for _ in range(40):
                x = x * 0.9995
        return x

    x = davy.from_numpy(np.linspace(0, 3, 100))
    assert_same(exported(function, x)(x[::2]), function(x[::2]))


def test_one_op_may_write_two_parts_of_one_buffer():
    class Packed(davy.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("statistics", davy.ones(2, 3))

        def forward(self, x):
            return davy.nn.functional.batch_norm(x, *self.statistics, training=True)

    eager, recorded, x = Packed(), Packed(), davy.randn(5, 3)
    eager(x)
    davy.export.export(recorded, (x,)).module()(x)
    assert recorded.statistics.tolist() == eager.statistics.tolist()
