"""Tensors on the xla device behave as those on the CPU."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest
import torch
from on_xla import check_on_xla, count, fresh_device  # noqa: F401
from oracle import DTYPES, assert_same, values

import davy


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_of_every_type_come_back_whole(dtype):
    x = davy.from_numpy(values(3, 4, dtype="complex128" if "complex" in dtype else "float64") * 50)
    x = (x.long() * (2**40 + 1) if dtype == "int64" else x).to(getattr(davy, dtype))
    there = x.to("xla").t().clone()
    assert (there.device, there.dtype, there.stride()) == (davy.device("xla:0"), x.dtype, x.t().stride())
    assert davy.equal(there.cpu(), x.t()) and there.tolist() == x.t().tolist()


def test_ops_wait_until_a_value_is_read():
    x = davy.arange(4.0, device="xla")
    y = (x * 2).view(2, 2).t()
    assert (y.shape, y.stride(), count("runs")) == ((2, 2), (1, 2), 0)
    assert y.tolist() == [[0, 4], [2, 6]] and x[3].item() == 3 and count("runs") == 1
    y.add_(1)
    davy.xla.sync()
    assert (count("runs"), count("uploads")) == (2, 0)


def test_pending_work_is_bounded():
    x = davy.zeros(2, device="xla")
    for _ in range(8200):
        x.neg()
    x.add_(1)
    assert count("runs") == 1 and x.tolist() == [1, 1]


def test_a_loop_that_reads_nothing_is_cut_where_its_data_arrives():
    total = davy.zeros(()).to("xla")
    for turn in range(8):
        x = davy.full((3,), float(turn)).to("xla")
        for _ in range(300):
            x.neg()
        total += x.sum()
    assert total.item() == 84 and count("runs") == 4 and count("compilations") == 1


def test_an_upload_takes_the_values_of_that_moment():
    array = np.ones(4, np.float32)
    source = davy.from_numpy(array)
    there, scaled = source.to("xla", non_blocking=True), davy.ones(2, device="xla") * source[0]
    array[:] = 5
    back = there.cpu()
    there.add_(1), back.add_(10)
    assert (there.tolist(), back.tolist(), scaled.tolist()) == ([2] * 4, [11] * 4, [1, 1])


def test_views_writes_and_gradients():
    def program(lib, device):
        x = lib.arange(12.0, device=device, requires_grad=True)
        y = x * 2
        y.view(3, 4)[:, 1].mul_(x[:3])
        y[[0, 5]] = lib.tensor([7.0, 8.0], device=device)
        lib.xla.sync() if lib is davy else None
        y[8:].sub_(1)
        (first,) = lib.autograd.grad(y.square().sum(), x, create_graph=True)
        first.sum().backward()
        return y, first, x.grad, y[y > 10], y.detach().view(lib.int32)

    check_on_xla(program)


def test_indices_of_every_kind_and_place():
    def program(lib, device):
        x, mask = lib.arange(8.0, device=device).view(4, 2), lib.tensor([True, False, True, False])
        x[mask] = 9
        x[x[:, 0].argmin()].mul_(2)
        return x, x[mask], x[np.array([0, 1])], x[: x[:, 1].argmin()]

    check_on_xla(program)


def test_factories():
    def program(lib, device):
        with lib.device(device):
            made = [
                lib.eye(2),
                lib.linspace(0, 1, 3),
                lib.tensor([[1, 2]]),
                lib.full((2,), 1 / 3, dtype=lib.float64),
            ]
        made += [made[0].new_ones(0, 2), lib.zeros_like(made[2]), lib.as_tensor(np.arange(3), device=device)]
        assert {x.device.type for x in made} == {device}
        return made

    check_on_xla(program)


def test_gradients_cross_between_devices():
    def program(lib, device):
        x, scale = lib.randn(3, requires_grad=True), lib.tensor(2.0, requires_grad=True)
        (x.to(device, lib.float64) * scale).sin().cpu().sum().backward()
        return x.grad, scale.grad, x.grad.device, scale.grad.device

    check_on_xla(program)


def test_copies_in_place_cross_between_devices():
    def program(lib, device):
        there, here = lib.zeros(2, 3, device=device), lib.zeros(3, 2, dtype=lib.float64)
        there.copy_(lib.arange(3))
        here.t()[1].copy_(there[0])
        grown = lib.add(there, 1, out=lib.empty(0, device=device))
        return there, here, grown, there[lib.tensor([1, 0])], there.clone().resize_(9)[:6]

    check_on_xla(program)


def test_devices_do_not_mix():
    there, here = davy.ones(3, device="xla"), davy.ones(3)
    for call in (lambda: there + here, lambda: here * there[0], lambda: davy.cat([here, there])):
        with pytest.raises(RuntimeError, match=r"same device.*xla.*cpu"):
            call()
    with pytest.raises(RuntimeError, match="result on xla cannot be written to cpu"):
        here[0].add_(there[0])
    with pytest.raises(RuntimeError, match="same device"):
        there + davy.ones((), device="meta")
    with pytest.raises(NotImplementedError, match="meta"):
        davy.ones(3, device="meta").to("xla")
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        there.numpy()
    with pytest.raises(RuntimeError, match="xla:1"):
        here.to("xla:1")
    with pytest.raises(RuntimeError, match="on the xla device"):
        there.share_memory_()
    with pytest.raises((RuntimeError, NotImplementedError), match="xla"):
        davy.export.export(davy.nn.Linear(3, 1).to("xla"), (here,))
    assert there.to("meta").is_meta and there.numpy(force=True).tolist() == here.tolist()


def test_how_a_tensor_describes_itself():
    x = davy.tensor([1.5, 2.0], device="xla", requires_grad=True)
    assert repr(x) == "tensor([1.5000, 2.0000], device='xla:0', requires_grad=True)"
    assert repr(davy.zeros(2000, device="xla")) == repr(davy.zeros(2000))[:-1] + ", device='xla:0')"
    assert (x.is_xla, x.is_cuda, x.is_cpu, x.get_device(), f"{x[0]:.2f}") == (True, False, False, 0, "1.50")
    assert x.device == davy.xla.device() and davy.ones(1).type(x.type()).is_xla
    assert x[1:].data_ptr() == x.data_ptr() + 4 != x.detach().clone().data_ptr() + 4
    assert davy.ones(2, pin_memory=True).pin_memory().to("xla", non_blocking=True).tolist() == [1, 1]


def test_random_numbers_follow_the_seed_and_not_the_cuts():
    def draw(cut):
        davy.manual_seed(3)
        first = davy.randn(2000, device="xla")
        davy.xla.sync() if cut else None
        return first, davy.nn.functional.dropout(davy.ones(2000, device="xla"), 0.25), davy.rand(2)

    whole = draw(False)
    assert_same(draw(True), whole, 0)
    normal, kept, on_cpu = (x.cpu() for x in whole)
    assert (
        abs(normal.mean()) < 0.1
        and abs(normal.std() - 1) < 0.1
        and abs((kept == 0).float().mean() - 0.25) < 0.04
    )
    torch.manual_seed(3)
    assert_same(on_cpu, torch.rand(2))
    assert count("uploads") == count("host_fallbacks") == 0


@pytest.mark.parametrize("draw", [davy.bernoulli, davy.poisson])
def test_a_generator_on_the_device_can_be_rewound(draw):
    generator, half = davy.Generator("xla").manual_seed(1), davy.full((64,), 0.5).to("xla")
    state, unused = generator.get_state(), davy.xla.get_rng_state()
    first, second = draw(half, generator=generator), draw(half, generator=generator)
    again = draw(half, generator=copy.deepcopy(generator).set_state(state))
    assert again.tolist() == first.tolist() != second.tolist()
    assert copy.deepcopy(generator).device == half.device and davy.equal(unused, davy.xla.get_rng_state())


def test_the_states_that_a_checkpoint_of_ones_own_keeps():
    x, checkpoint = davy.ones(3).to("xla"), davy.utils.checkpoint
    states, first = checkpoint.get_device_states(davy.ones(1), [x]), davy.rand_like(x)
    checkpoint.set_device_states(*states)
    assert states[0] == [0] and davy.equal(davy.rand_like(x), first)


def test_a_checkpointed_function_repeats_its_dropout_and_its_autocast():
    def gradient(run):
        davy.manual_seed(0)
        x = davy.randn(8, 8).to("xla").requires_grad_()
        with davy.autocast("xla"):
            y = run(lambda x: davy.nn.functional.dropout(x @ x).tanh(), x)
        return davy.autograd.grad(y.sum(), x)

    checkpoint = davy.utils.checkpoint.checkpoint
    assert_same(
        gradient(lambda f, x: checkpoint(f, x, use_reentrant=False)), gradient(lambda f, x: f(x)), 0.02
    )


def test_autocast_follows_the_rules_of_a_gpu_and_leaves_the_cpu_alone():
    x, functional = davy.ones(2, 2, device="xla"), davy.nn.functional
    with davy.autocast("xla"):
        low = x @ x
        results = [low, low.relu(), low.softmax(0), low.sum(), low**2, functional.layer_norm(low, (2,))]
        assert (davy.ones(2, 2) @ davy.ones(2, 2)).dtype == davy.float32
    assert [y.dtype for y in results] == [davy.bfloat16] * 2 + [davy.float32] * 4
    with davy.autocast("cpu"):
        assert (x @ x).dtype == davy.float32


def test_a_module_moves_with_its_ties_and_its_optimiser():
    model = davy.nn.Sequential(davy.nn.Linear(2, 2), davy.nn.BatchNorm1d(2), davy.nn.Linear(2, 2))
    model[2].weight = weight = model[0].weight
    x = davy.randn(4, 2)
    expected = model(x)
    expected.sum().backward()
    assert model.to("xla")[2].weight is weight is model[0].weight and weight.grad.is_xla
    twin = copy.deepcopy(model)
    assert twin[0].weight is twin[2].weight and all(x.is_xla for x in twin.state_dict().values())
    weight.data.zero_()
    assert_same(davy.compile(twin)(x.to("xla")), expected, 1e-4)
    assert model.cpu()[0].weight is weight and weight.is_cpu and not weight.any()


def test_checkpoints():
    base = davy.arange(6.0, device="xla") / 7
    state, file = {"base": base, "view": base[2:], "here": davy.ones(2)}, io.BytesIO()
    davy.save(state, file)

    def load(lib, **options):
        return lib.load(io.BytesIO(file.getvalue()), **options)

    loaded = load(davy)
    assert [x.device.type for x in loaded.values()] == ["xla", "xla", "cpu"]
    loaded["view"].zero_()
    assert loaded["base"].tolist() == [*base[:2].tolist(), 0, 0, 0, 0]
    assert_same(load(davy, map_location="cpu"), load(torch, map_location="cpu"))
    assert_same(there := load(davy, map_location="xla"), state, 0)
    copied = pickle.loads(pickle.dumps(base))
    assert there["here"].is_xla and copied.is_xla
    assert_same([copied, davy.safetensors.load(davy.safetensors.save(state))["view"]], [base, base[2:]], 0)


def test_an_op_that_xla_lacks_runs_on_the_host_and_is_counted():
    def program(lib, device):
        x = lib.randn(3, 3, dtype=lib.float64).to(device).requires_grad_()
        y = lib.linalg.eigvals(x * 2).abs().sum() + x.sum()
        return y, lib.autograd.grad(y, x), y.device.type == device

    check_on_xla(program)
    metrics = davy.xla.metrics()
    assert metrics["host_fallbacks"] == sum(metrics["host_ops"].values()) > 0
    assert any("eig" in name for name in metrics["host_ops"])


def test_threads_share_the_device():
    shared, results = davy.zeros(2).to("xla"), {}

    def work(number):
        own = davy.full((2,), float(number)).to("xla")
        for _ in range(4):
            shared.add_(1)
            results[number] = own.add_(1).tolist()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert shared.tolist() == [12, 12] and results == {number: [number + 4] * 2 for number in range(3)}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_with_workers_feeds_the_device_and_cannot_use_it():
    total, data = davy.zeros(()).to("xla") + 1, davy.utils.data
    for batch in data.DataLoader(davy.arange(4.0), 2, num_workers=1, multiprocessing_context="fork"):
        total += batch.to("xla").sum()
    assert total.item() == 7
    with pytest.raises(RuntimeError, match=r"forked(.|\n)*spawn"):
        list(data.DataLoader(davy.ones(4, device="xla"), 2, num_workers=1, multiprocessing_context="fork"))
