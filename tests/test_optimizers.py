"""Optimisers and schedules follow PyTorch's, step for step."""

import copy
import inspect
import pickle
import re

import pytest
import torch
from oracle import check, check_raises

import davy

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", dict(lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.1)),
    ("SGD", dict(lr=0.1, momentum=0.5, nesterov=True, maximize=True)),
    ("Adam", {}),
    ("Adam", dict(lr=0.1, betas=(0.5, 0.6), eps=1e-2, weight_decay=0.1, amsgrad=True, maximize=True)),
    ("Adam", dict(lr=0.1, weight_decay=0.1, decoupled_weight_decay=True)),
    ("AdamW", dict(lr=0.1, fused=True)),
    ("Adagrad", {}),
    ("Adagrad", dict(lr=0.1, lr_decay=0.1, weight_decay=0.1, initial_accumulator_value=0.5, maximize=True)),
]
SCHEDULES = [
    ("LambdaLR", lambda epoch: 1 / (1 + epoch)),
    ("LambdaLR", [lambda epoch: 0.5**epoch, lambda epoch: epoch]),
    ("StepLR", 3, 0.5),
    ("MultiStepLR", [0, 2, 2, 5, 7]),
    ("ExponentialLR", 0.8),
    ("CosineAnnealingLR", 4, 0.01),
    ("LinearLR",),
    ("LinearLR", 1.0, 0.0, 8),
]
each_optimizer = pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
each_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=[name for name, *_ in SCHEDULES])


def set_up(lib, name="SGD", **options):
    """Two groups, and a parameter that never gets a gradient."""
    model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Tanh(), lib.nn.Linear(4, 2))
    idle = lib.nn.Parameter(lib.ones(2))
    groups = [{"params": [idle, *model[0].parameters()]}, {"params": model[2].parameters(), "lr": 0.05}]
    return model, getattr(lib.optim, name)(groups, **options)


def train(lib, model, optimizer, steps=4):
    def closure():
        optimizer.zero_grad()
        loss = (model(lib.randn(5, 3, dtype=model[0].bias.dtype)) ** 2).mean()
        loss.backward()
        return loss

    with lib.no_grad():
        return [optimizer.step(closure) for _ in range(steps)]


@each_optimizer
def test_steps(name, options):
    def program(lib):
        model, optimizer = set_up(lib, name, **options)
        return train(lib, model, optimizer), model.state_dict(), optimizer.state_dict(), repr(optimizer)

    check(program)


@each_optimizer
@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict")
def test_resuming_from_a_state_dict_in_another_dtype(name, options):
    def program(lib):
        model, optimizer = set_up(lib, name, **options)
        train(lib, model, optimizer)
        model, resumed = set_up(lib, name)
        model.double()
        resumed.load_state_dict(optimizer.state_dict())
        return train(lib, model, resumed), model.state_dict(), resumed.state_dict()

    check(program, tolerance=2e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda both: pickle.loads(pickle.dumps(both))])
def test_a_copy_trains_on_as_the_original_does(duplicate):
    original = set_up(davy, "Adam", lr=0.1)
    train(davy, *original)
    losses = []
    for pair in (duplicate(original), original):
        davy.manual_seed(1)
        losses.append([loss.item() for loss in train(davy, *pair)])
    assert losses[0] == losses[1]


def test_named_parameters_added_groups_and_a_tensor_rate():
    def program(lib):
        model, _ = set_up(lib)
        optimizer = lib.optim.Adagrad(model[0].named_parameters(), lib.tensor(0.1))
        optimizer.add_param_group({"params": model[2].named_parameters(), "lr": 0.2})
        train(lib, model, optimizer)
        optimizer.zero_grad(set_to_none=False)
        return optimizer.state_dict(), [(p, p.grad) for p in model.parameters()]

    check(program)


def test_a_custom_optimizer_with_hooks():
    def program(lib):
        class Signs(lib.optim.Optimizer):
            @lib.no_grad()
            def step(self, scale=1):
                for parameter in self.param_groups[0]["params"]:
                    self.state[parameter]["last"] = [parameter.grad.sign()]
                    parameter -= parameter.grad.sign() * self.defaults["lr"] * scale

        weight, calls = lib.randn(3, requires_grad=True), []
        optimizer = Signs([weight], {"lr": 0.1})
        optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 3}))
        optimizer.register_step_post_hook(lambda _, args, kwargs: calls.append((len(args), kwargs)))
        optimizer.register_state_dict_pre_hook(lambda _: calls.append("saving"))
        optimizer.register_state_dict_post_hook(lambda _, state: state | {"extra": 1})
        optimizer.register_load_state_dict_pre_hook(lambda _, state: calls.append(state["extra"]))
        optimizer.register_load_state_dict_post_hook(lambda _: calls.append("loaded"))
        (weight**2).sum().backward()
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return weight, calls, optimizer.state[weight]

    check(program)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", *davy.optim.lr_scheduler.__all__])
def test_signature(name):
    def program(lib):
        found = getattr(lib.optim, name, None) or getattr(lib.optim.lr_scheduler, name)
        return [(p.name, p.kind, p.default) for p in inspect.signature(found).parameters.values()]

    check(program, tolerance=0)


@pytest.mark.parametrize(
    ("script", "word"),
    [
        ("SGD([])", "empty"),
        ("SGD(p)", "one tensor"),
        ("SGD([3])", "int"),
        ("SGD([p * 2])", "non-leaf"),
        ("SGD([{'params': {p}}])", "set"),
        ("SGD([{'params': p}, {'params': p}])", "more than one"),
        ("SGD([('p', p), p])", "names"),
        ("SGD([p], -0.1)", "-0.1"),
        ("SGD([p], nesterov=True)", "momentum"),
        ("Adam([p], betas=(0.9, 1.0))", "1.0"),
        ("AdamW([p], eps=float('nan'))", "nan"),
        ("Adagrad([p], lr_decay=-1)", "lr_decay"),
        ("SGD([p]).load_state_dict({'state': {}, 'param_groups': [{'params': [0, 1]}]})", "[2]"),
        ("lr_scheduler.StepLR(p, 1)", "Tensor"),
        ("lr_scheduler.StepLR(SGD([p]), 1, last_epoch=3)", "initial_lr"),
        ("lr_scheduler.LambdaLR(SGD([p]), [abs, abs])", "2"),
        ("lr_scheduler.LinearLR(SGD([p]), 0)", "start_factor"),
    ],
)
def test_misuse(script, word):
    check_raises(
        lambda lib: exec(script, {**vars(lib.optim), "p": lib.ones(1, requires_grad=True)}),
        match=re.escape(word),
    )


def test_what_is_unsupported_raises():
    with pytest.raises(NotImplementedError, match="differentiable"):
        set_up(davy, differentiable=True)


def rates(scheduler, epochs):
    seen = [scheduler.get_last_lr()]
    for _ in range(epochs):
        scheduler.optimizer.step()
        scheduler.step()
        seen.append([group["lr"] for group in scheduler.optimizer.param_groups])
    return seen


def scheduled(lib, schedule, optimizer=None, **options):
    name, *arguments = schedule
    return getattr(lib.optim.lr_scheduler, name)(optimizer or set_up(lib, lr=0.3)[1], *arguments, **options)


@each_schedule
def test_schedule(schedule):
    def program(lib):
        scheduler = scheduled(lib, schedule)
        return rates(scheduler, 14), sorted(scheduler.state_dict().items())

    check(program, tolerance=1e-12)


@each_schedule
@pytest.mark.parametrize("stop", [2, 3, 4])
def test_a_schedule_resumes(schedule, stop):
    def program(lib):
        rates(first := scheduled(lib, schedule), stop)
        loaded = scheduled(lib, schedule)
        loaded.optimizer.load_state_dict(first.optimizer.state_dict())
        loaded.load_state_dict(first.state_dict())
        return rates(loaded, 5), rates(scheduled(lib, schedule, first.optimizer, last_epoch=stop - 1), 5)

    check(program, tolerance=1e-12)


@each_schedule
@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_a_schedule_chains_and_jumps(schedule):
    def program(lib):
        scheduler = scheduled(lib, schedule)
        other = scheduled(lib, ("ExponentialLR", 0.9), scheduler.optimizer)
        chained = [rates(each, 1) for _ in range(7) for each in (scheduler, other)]
        scheduler.step(3)
        return chained, scheduler.get_last_lr()

    check(program, tolerance=1e-12)


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch would scale for real")
def test_mixed_precision_for_an_absent_gpu_switches_itself_off():
    def program(lib):
        model, optimizer = set_up(lib, lr=0.1)
        with pytest.warns(UserWarning, match="(?i)disabl"):
            scaler, region = lib.amp.GradScaler(), lib.amp.autocast("cuda")
        with region:
            scaler.scale(loss := model(lib.ones(3)).sum()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        return loss, model.state_dict(), scaler.is_enabled(), scaler.get_scale(), scaler.state_dict()

    check(program)
