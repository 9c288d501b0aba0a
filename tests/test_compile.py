import copy
import threading

import numpy as np
import pytest
import torch as pytorch
from oracle import assert_same, values

import davy
from davy import nn
from davy.nn import functional as F


@pytest.fixture(autouse=True)
def small_ops_wait_too():
    before = davy._C._defer_everything(True)
    davy.compiler.reset()
    yield
    davy._C._defer_everything(before)


def counts():
    return davy._C._plan_counts()


def same_as_eager(function, *arrays, tolerance=0):
    """Results, gradients and the inputs afterwards, for a first call and for one with a cached plan."""

    def run(call):
        davy.manual_seed(0)
        inputs = [davy.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
        results = call(*inputs)
        results = results if isinstance(results, (tuple, list)) else [results]
        tracked = [y for y in results if isinstance(y, davy.Tensor) and y.requires_grad]
        if tracked:
            davy.autograd.backward(
                tracked, [davy.tensor(values(*y.shape, seed=3)).to(y.dtype) for y in tracked]
            )
        return results, inputs, [x.grad for x in inputs], davy.rand(1)

    expected = run(function)
    for _ in range(2):
        assert_same(run(davy.compile(function)), expected, tolerance)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("shape", [(3, 4, 2), (5, 67, 131)])
def test_random_programs_with_views_writes_and_reads(seed, shape):
    def program(x, w):
        rng = np.random.default_rng(seed)
        views = [x * 1.5]
        for _ in range(16):
            view = views[-1] if rng.random() < 0.5 else views[rng.integers(len(views))]
            dim = int(rng.integers(view.ndim))
            start, scale = int(rng.integers(view.shape[dim])), w[int(rng.integers(3))]
            match rng.integers(11):
                case 0:
                    views.append(view.narrow(dim, start, view.shape[dim] - start))
                case 1:
                    views.append(view.transpose(0, dim))
                case 2:
                    view.add_(scale * scale)
                case 3:
                    view.copy_(view.clone().tanh() * scale)
                case 4:
                    view.select(dim, start).zero_()
                case 5:
                    views.append((view + 1).sigmoid_() * (view + 1))
                case 6:
                    views.append(view - (view.clone() * 2).sum(dim, keepdim=True) / 300)
                case 7:
                    views.append(F.dropout(view, 0.3) + davy.arange(view.shape[-1]).sin())
                case 8:
                    views.append(view + 1 if view.sum() > 0 else view - 1)
                case 9:
                    views.append((view + 2).softmax(-1).float().double() + 0)
                case _:
                    views.append(view.clone() * scale + 1)
        return [view * 1 for view in views[::2]]

    # Which of two gradients is added into the other decides their layout, and so the order of a later sum.
    same_as_eager(program, values(*shape), values(3), tolerance=1e-12)


@pytest.mark.parametrize("shape", [(100_003,), (3, 40_000), (700, 129), (2, 3, 5, 9001), (1, 70, 33, 33)])
def test_a_chain_is_one_kernel_with_eagers_bits(shape):
    def chain(x, row, column):
        middle = (x * row + column).relu_()
        return middle, (davy.sigmoid(middle) * x > 0.3).float()

    arrays = [values(*sizes, dtype="float32") for sizes in (shape, shape[-1:], (*shape[:-1], 1))]
    with davy.no_grad():
        same_as_eager(chain, *arrays)
    assert (counts()["made"], counts()["kernels"]) == (1, 2)
    same_as_eager(chain, *arrays)


def test_a_sum_along_rows_joins_the_chain():
    with davy.no_grad():
        same_as_eager(lambda x: (x.exp() * x).sum(1).sqrt(), values(300, 500, dtype="float32", low=0, high=1))
    assert counts()["kernels"] == 2


def test_the_backward_pass_is_fused_too():
    x = davy.randn(100_000, requires_grad=True)
    y = davy.compile(lambda x: x.tanh().sigmoid().exp())(x)
    before = counts()
    y.backward(davy.ones(100_000))
    assert [counts()[name] - before[name] for name in ("nodes", "kernels")] == [3, 1]


def test_dead_repeated_and_constant_work_is_dropped():
    def wasteful(x):
        x.exp().sum()
        return (x.sin() + x.sin()) * davy.arange(4).float().cos()

    with davy.no_grad():
        same_as_eager(wasteful, values(4))
    assert (counts()["nodes"], counts()["kernels"]) == (2 * 9, 2 * 3)


def test_equal_results_stay_separate_tensors():
    def twins(x):
        a, b, c = x + 1, x + 1, davy.ones(3)
        return a, b, c, (x + 1).mul_(2), x + 1

    compiled, x = davy.compile(twins), davy.zeros(3)
    for _ in range(2):
        a, *others = compiled(x)
        a.zero_()
        assert [y.tolist() for y in others] == [[1] * 3, [1] * 3, [2] * 3, [1] * 3]
        others[1].zero_()


def test_the_plan_cache_is_bounded():
    compiled = davy.compile(lambda x: x + 1)
    for size in range(300):
        assert compiled(davy.zeros(size)).sum() == size
    assert counts()["cached"] < counts()["made"] == 300


def model():
    davy.manual_seed(0)
    layers = [
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.Dropout(0.2),
        nn.Flatten(),
        nn.Linear(64, 3),
    ]
    return nn.Sequential(*layers)


def trainer(net):
    optimizer = davy.optim.AdamW(net.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(net(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
        return loss

    return step


@pytest.mark.parametrize("whole_step", [False, True])
def test_training_gives_eagers_weights_and_settles_on_its_plans(whole_step):
    x, labels = davy.tensor(values(5, 2, 6, 6, dtype="float32")), davy.tensor([0, 1, 2, 1, 0])
    eager = model()
    step = trainer(eager)
    expected = [step(x, labels) for _ in range(6)]
    net = model()
    step = davy.compile(trainer(net)) if whole_step else trainer(davy.compile(net))
    losses, made = zip(*[(step(x, labels), counts()["made"]) for _ in range(6)], strict=True)
    assert_same([losses, dict(net.state_dict())], [expected, dict(eager.state_dict())], 0)
    assert made[2] == made[-1]


def test_a_step_that_fails_leaves_the_parameters_and_works_again():
    x, net = davy.ones(2, 2, 6, 6), model()
    step, before = davy.compile(trainer(net)), [p.detach().clone() for p in net.parameters()]
    with pytest.raises(IndexError, match=r"7771.*test_compile\.py:\d+"):
        step(x, davy.tensor([0, 7771]))
    assert_same(list(net.parameters()), before, 0)
    assert step(x, davy.tensor([0, 1])).isfinite()


def test_a_compiled_module_stands_for_its_module():
    def program(torch):
        net = torch.nn.Linear(2, 3)
        compiled = torch.compile(net, backend="aot_eager").eval()
        compiled.note = "set"
        return (
            net.note,
            net.training,
            compiled.training,
            compiled.weight is net.weight,
            list(compiled.state_dict()),
        )

    assert program(davy) == program(pytorch)


def test_the_first_error_is_raised_and_only_earlier_writes_happen():
    def program(x, log):
        log[0] = 1
        (x @ x @ x).index_select(0, davy.tensor([7771]))
        log[1] = 1
        x.index_select(0, davy.tensor([8882]))
        raise KeyError("never reached in eager mode")

    log = davy.zeros(2)
    with pytest.raises(IndexError, match=r"index_select: index 7771") as caught:
        davy.compile(program)(davy.ones(50, 50), log)
    assert log.tolist() == [1, 0]
    assert [sum(word in note for note in caught.value.__notes__) for word in ("8882", "never reached")] == [
        1,
        1,
    ]


def test_a_result_of_a_failed_call_has_no_values():
    escaped = []
    with pytest.raises(IndexError):
        davy.compile(lambda x: escaped.extend([x * 2, x[[5]] + 1]))(davy.ones(2))
    assert escaped[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="no values"):
        escaped[1].tolist()


def test_numpy_sees_writes_at_once_and_may_change_small_inputs():
    def program(array):
        shared = davy.from_numpy(array)
        doubled = shared * 2
        array += 10
        shared.add_(doubled)
        return array.tolist(), (doubled + 1).numpy().tolist()

    assert davy.compile(program)(np.ones(2)) == program(np.ones(2))


def test_seeding_inside_a_call_keeps_its_place_in_the_stream():
    def program():
        first, state = davy.randn(20), davy.get_rng_state()
        davy.rand(3)
        davy.manual_seed(5)
        return first, state, davy.rand(3)

    same_as_eager(program)


def test_hooks_custom_functions_and_second_derivatives():
    class Cube(davy.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            return grad * 3 * ctx.saved_tensors[0] ** 2

    def program(x):
        y = Cube.apply(x).tanh()
        y.register_hook(lambda grad: grad * float(grad.detach().abs().max()))
        return davy.autograd.grad(y.sum(), x, create_graph=True)[0] * y

    same_as_eager(program, values(4))


def test_another_thread_sees_what_a_call_has_handed_over():
    def program(x):
        seen, y = [], x.add_(1) * 2
        reader = threading.Thread(target=lambda: seen.extend([(x + 0).tolist(), y.tolist()]))
        reader.start()
        reader.join()
        return seen, (y + x).tolist()

    assert davy.compile(program)(davy.ones(2)) == ([[2, 2], [4, 4]], [6, 6])


def test_threads_share_a_compiled_model():
    net, x, results = model().eval(), davy.randn(3, 2, 6, 6), []
    compiled = davy.compile(net)
    threads = [
        threading.Thread(target=lambda: results.extend(compiled(x) for _ in range(30))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(results, [net(x)] * 120, 1e-5)


def test_nested_calls_and_disabled_parts():
    inner = davy.compile(lambda x: x + 1)
    at_once = davy.compiler.disable(lambda x: x * 3)
    assert davy.compile(lambda x: inner(at_once(inner(inner(x)))))(davy.zeros(1)).item() == 7
    assert counts()["nodes"] == 3


def test_a_long_loop_runs_in_bounded_regions():
    def count(x):
        for _ in range(10_000):
            x = x + 1
        return x

    assert davy.compile(count)(davy.zeros(1)).item() == 10_000


def test_a_large_array_is_copied_when_tensor_is_called():
    def program(scratch):
        copies = []
        for value in range(3):
            scratch[:] = value
            copies += [davy.tensor(scratch), davy.as_tensor(scratch, dtype=davy.float32)]
        return [copy.mean().item() for copy in copies]

    assert davy.compile(program)(np.zeros((300, 300))) == [0, 0, 1, 1, 2, 2]


def test_a_module_compiles_in_place_and_its_copies_stand_alone():
    class Spy(nn.Linear):
        def forward(self, x):
            return super().forward(x), davy._C._is_deferring()

    model, x = Spy(3, 2), davy.ones(3)
    expected = model(x)[0]
    assert model.compile() is None
    twin = copy.deepcopy(model)
    assert_same(model(x), (expected, True))
    nn.init.zeros_(model.weight)
    assert_same(twin(x), (expected, False))


def test_a_compiled_container_is_still_one():
    layers = nn.Sequential(nn.ReLU(), nn.Tanh())
    compiled = davy.compile(layers)
    assert len(compiled) == 2 and compiled[1] is layers[1] and list(compiled) == list(layers)
    compiled.note = 1
    del compiled.note
    assert davy.compile(nn.ReLU()) and not hasattr(layers, "note")
