"""Optimisers and schedules follow PyTorch's, step for step."""

import copy
import importlib
import inspect
import pickle
import re

import pytest
import torch
from oracle import check, check_raises, values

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
    *((name, {}) for name in "ASGD Adadelta Adafactor Adamax NAdam RAdam RMSprop Rprop".split()),
    ("ASGD", dict(lr=0.1, lambd=0.1, alpha=0.5, t0=1, weight_decay=0.1, maximize=True)),
    ("Adadelta", dict(rho=0.5, eps=1e-2, weight_decay=0.1, maximize=True)),
    ("Adafactor", dict(lr=0.7, beta2_decay=-0.5, eps=(1e-2, 0.4), d=1.1, weight_decay=0.1, maximize=True)),
    ("Adamax", dict(lr=0.1, betas=(0.5, 0.6), eps=1e-2, weight_decay=0.1, maximize=True)),
    ("NAdam", dict(lr=0.1, betas=(0.5, 0.6), eps=1e-2, weight_decay=0.1, momentum_decay=0.5)),
    ("NAdam", dict(lr=0.1, weight_decay=0.1, decoupled_weight_decay=True, maximize=True)),
    ("RAdam", dict(lr=0.1, betas=(0.5, 0.9), eps=1e-2, weight_decay=0.1)),
    ("RAdam", dict(lr=0.1, weight_decay=0.1, decoupled_weight_decay=True, maximize=True)),
    ("RMSprop", dict(alpha=0.5, eps=1e-2, weight_decay=0.1, momentum=0.5, centered=True, maximize=True)),
    ("Rprop", dict(lr=0.1, etas=(0.3, 1.5), step_sizes=(0.02, 0.2), maximize=True)),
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
    ("MultiplicativeLR", lambda epoch: 1 / (1 + epoch)),
    ("ConstantLR", 0.5, 3),
    ("PolynomialLR", 6, 2.0),
    ("CosineAnnealingWarmRestarts", 2, 2, 0.01),
    ("CosineAnnealingWarmRestarts", 3),
    ("CyclicLR", 0.01, [0.1, 0.2], 2, 3, "triangular2"),
    ("CyclicLR", [0.01, 0.02], 0.1, 3, None, "exp_range", 0.9),
    ("CyclicLR", 0.01, 0.1, 2, None, "mine", 1.0, lambda cycle: 1 / cycle, "cycle", False),
    ("OneCycleLR", [0.1, 0.2], 14),
    ("OneCycleLR", 0.1, None, 4, 5, 0.25, "linear", True, 0.8, 0.9, 10.0, 100.0, True),
]
NAMES = sorted({name for name, _ in OPTIMIZERS} | {"LBFGS", "Muon"})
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
        return train(lib, model, optimizer, 8), model.state_dict(), optimizer.state_dict(), repr(optimizer)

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


def test_every_optimiser_and_schedule_is_there():
    theirs = {name for name, value in vars(torch.optim).items() if isinstance(value, type)}
    assert theirs - {"Optimizer", "SparseAdam"} == set(NAMES)
    for module in ("lr_scheduler", "swa_utils"):
        assert set(getattr(torch.optim, module).__all__) == set(getattr(davy.optim, module).__all__)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"Adafactor", "Muon"}))
def test_complex_parameters(name):
    def program(lib, start):
        optimizer = getattr(lib.optim, name)([weight := start.requires_grad_()], lr=0.1)

        def closure():
            optimizer.zero_grad()
            (loss := ((weight * weight - 1j).abs() ** 2).sum()).backward()
            return loss

        return [optimizer.step(closure) for _ in range(2)], weight

    check(program, values(3, dtype="complex128"), order=0, tolerance=1e-7)


@pytest.mark.parametrize("shape", [(6, 4), (3, 8)])
@pytest.mark.parametrize(
    "options",
    [{}, dict(nesterov=False, adjust_lr_fn="match_rms_adamw"), dict(adjust_lr_fn="spectral_unclamped")],
)
def test_muon(shape, options):
    def program(lib):
        optimizer = lib.optim.Muon([weight := lib.zeros(shape, requires_grad=True)], 0.1, **options)
        for _ in range(3):
            weight.grad = lib.randn(shape)
            optimizer.step()
        return weight, optimizer.state_dict()

    check(program, tolerance=3e-2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        dict(lr=0.05, max_iter=6, history_size=3),
        dict(max_iter=8, line_search_fn="strong_wolfe"),
        dict(lr=30, max_iter=5, max_eval=40, line_search_fn="strong_wolfe"),
        dict(lr=1e-3, max_iter=5, max_eval=4, line_search_fn="strong_wolfe", maximize=True),
    ],
)
def test_lbfgs(seed, options):
    def program(lib, x):
        optimizer, seen = lib.optim.LBFGS([x.requires_grad_()], **options), []

        def closure():
            optimizer.zero_grad()
            loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            (loss := -loss if "maximize" in options else loss).backward()
            seen.append(loss.item())
            return loss

        losses = [optimizer.step(closure)]
        optimizer.load_state_dict(optimizer.state_dict())
        losses.append(optimizer.step(closure))
        return (
            losses,
            seen,
            x,
            [optimizer.state[x][name] for name in ("func_evals", "n_iter", "old_dirs", "d")],
        )

    check(program, values(5, seed=seed), order=0, tolerance=1e-6)


def test_hooks_for_all_optimisers_and_a_state_that_keeps_its_dtype():
    def program(lib):
        calls, (model, optimizer) = [], set_up(lib, "RMSprop")
        hooks = importlib.import_module(f"{lib.__name__}.optim.optimizer")
        optimizer.register_step_pre_hook(lambda *_: calls.append("own"))
        with (
            hooks.register_optimizer_step_pre_hook(lambda *_: calls.append("before")),
            hooks.register_optimizer_step_post_hook(lambda *_: calls.append("after")),
        ):
            train(lib, model, optimizer, 1)
        train(lib, model, optimizer, 1)
        model.double()
        with lib.optim.preserve_state_dtype_on_load():
            optimizer.load_state_dict(optimizer.state_dict())
        return calls, optimizer.state_dict()

    check(program)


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


@pytest.mark.parametrize("name", [*NAMES, *davy.optim.lr_scheduler.__all__])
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
        ("Adadelta([p], rho=2)", "rho"),
        ("Rprop([p], etas=(2, 3))", "(2, 3)"),
        ("Adafactor([p], d=0.5)", "0.5"),
        ("Muon([p])", "matrix"),
        ("LBFGS([{'params': p}, {'params': p + 0}])", "group"),
        ("lr_scheduler.OneCycleLR(SGD([p]), 0.1)", "total_steps"),
        ("lr_scheduler.CyclicLR(Adagrad([p]), 0.1, 0.2)", "momentum"),
        ("lr_scheduler.ReduceLROnPlateau(SGD([p]), 'best')", "best"),
        ("lr_scheduler.SequentialLR(o := SGD([p]), [lr_scheduler.LinearLR(o)], [3])", "milestones"),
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
        seen.append([(group["lr"], group.get("momentum")) for group in scheduler.optimizer.param_groups])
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


@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("kind", ["sequence", "chain", "nested"])
def test_combined_schedules(kind):
    def build(lib):
        optimizer, schedules = set_up(lib, lr=0.3)[1], lib.optim.lr_scheduler
        parts = [
            scheduled(lib, each, optimizer)
            for each in [("LinearLR",), ("StepLR", 2, 0.5), ("CosineAnnealingLR", 9)]
        ]
        if kind == "chain":
            return schedules.ChainedScheduler(parts)
        if kind == "nested":
            return schedules.SequentialLR(optimizer, [schedules.ChainedScheduler(parts[:2]), parts[2]], [6])
        return schedules.SequentialLR(optimizer, parts, [3, 8])

    def program(lib):
        first, second = build(lib), build(lib)
        seen = rates(first, 5)
        second.optimizer.load_state_dict(first.optimizer.state_dict())
        second.load_state_dict(first.state_dict())
        return seen, rates(second, 8), sorted(second.state_dict())

    check(program, tolerance=1e-12)


@pytest.mark.parametrize(
    "options", [{}, dict(mode="max", threshold=0.2, threshold_mode="abs", cooldown=2, min_lr=[0.01, 0.02])]
)
def test_plateau(options):
    def program(lib):
        scheduler, seen = scheduled(lib, ["ReduceLROnPlateau"], factor=0.5, patience=1, **options), []
        for metric in lib.rand(30):
            scheduler.step(metric)
            seen.append(scheduler.get_last_lr())
        return seen, sorted(scheduler.state_dict().items())

    check(program, tolerance=1e-12)


@pytest.mark.parametrize(
    ("rule", "use_buffers"),
    [
        (rule, both)
        for rule in (None, "swa_avg_fn", "ema_avg_fn", "ema_multi_avg_fn")
        for both in (False, True)
    ]
    + [("swa_multi_avg_fn", False)],
)
def test_averaged_weights(rule, use_buffers):
    def program(lib):
        swa, (model, optimizer) = lib.optim.swa_utils, set_up(lib, lr=0.1)
        model.append(lib.nn.BatchNorm1d(2))
        options = {rule[4:]: getattr(swa, f"get_{rule}")(*[0.5] * ("ema" in rule))} if rule else {}
        average = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        scheduler, seen = swa.SWALR(optimizer, [0.01, 0.02], 3, "cos" if use_buffers else "linear"), []
        for _ in range(5):
            train(lib, model, optimizer, 2)
            average.update_parameters(model)
            scheduler.step()
            seen.append(scheduler.get_last_lr())
        seen.append(copy.deepcopy(average.state_dict()))
        swa.update_bn([(lib.randn(6, 3), None), lib.randn(4, 3)], average.eval())
        return seen, average.state_dict(), average(lib.ones(1, 3))

    check(program, tolerance=1e-4)


def test_adagrad_shares_its_sums():
    optimizer = davy.optim.Adagrad([weight := davy.ones(2, requires_grad=True)])
    optimizer.share_memory()
    assert optimizer.state[weight]["sum"].is_shared()
