"""Training loops run on the xla device unchanged, with few compilations."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from on_xla import QUICK, THOROUGH, check_on_xla, count, fresh_device, quick_compiler  # noqa: F401
from oracle import assert_same

import davy

ROOT = Path(__file__).parent.parent


def regression(lib, device, make_optimizer):
    model = lib.nn.Linear(4, 2).to(device)
    optimizer, x = make_optimizer(model.parameters()), lib.randn(8, 4).to(device)

    def step():
        optimizer.zero_grad()
        loss = model(x).tanh().square().mean()
        loss.backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    return model, optimizer, step


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("AdamW", {"amsgrad": True}),
        ("Adagrad", {}),
        ("NAdam", {}),
        ("Adafactor", {}),
    ],
)
@pytest.mark.usefixtures("quick_compiler")
def test_an_optimiser_under_a_schedule(name, options):
    def program(lib, device):
        model, optimizer, step = regression(
            lib, device, lambda p: getattr(lib.optim, name)(p, 0.02, **options)
        )
        schedule = lib.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
        for _ in range(20):
            step(), schedule.step()
        return dict(model.state_dict())

    check_on_xla(program, 1e-3)
    assert count("compilations") <= 2 and count("host_fallbacks") == 0
    # One run a step; the parameters and the data go up once, and the parameters come down once.
    assert (count("runs"), count("downloads")) == (20, 2) and count("uploads") <= 3


def test_parameters_are_updated_in_their_own_buffers(monkeypatch):
    runtime, addresses = davy.xla._device.runtime(), []

    def entry(compiled):
        def execute(arguments):
            results = compiled.execute(arguments)
            addresses.append([x.unsafe_buffer_pointer() for x in results if x.size == 77])
            return results

        return execute

    monkeypatch.setattr(runtime, "entry", entry)
    x = davy.zeros(77, device="xla")
    for _ in range(3):
        x.add_(1), davy.xla.sync()
    davy._C._xla_forget_executables()
    assert addresses[0] == addresses[1] == addresses[2] != [] and x[0].item() == 3


def test_training_resumes_from_a_checkpoint():
    def start():
        davy.manual_seed(0)
        return regression(davy, "xla", lambda parameters: davy.optim.AdamW(parameters, 0.02, amsgrad=True))

    (model, optimizer, step), file = start(), io.BytesIO()
    step(), davy.save([model.state_dict(), optimizer.state_dict()], file), step()
    twin, resumed, step = start()
    for part, state in zip((twin, resumed), davy.load(io.BytesIO(file.getvalue()), "cpu"), strict=True):
        part.load_state_dict(state)
    step()
    assert_same([twin.state_dict(), resumed.state_dict()], [model.state_dict(), optimizer.state_dict()])


def test_a_scaler_skips_the_steps_that_overflow():
    def program(lib, device):
        weight = lib.ones(2, 2).to(device).requires_grad_()
        optimizer, scaler = lib.optim.SGD([weight], 0.01), lib.amp.GradScaler(device, 2.0**16)
        for _ in range(5):
            optimizer.zero_grad()
            with lib.autocast(device, lib.float16):
                loss = (weight @ weight).float().sum()
            scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
        return weight, scaler.get_scale()

    check_on_xla(program, 1e-3)


def test_slices_at_changing_places_compile_twice():
    def program(lib, device):
        data, sums = lib.randn(24, 3).to(device), lib.zeros(2, 6).to(device)
        for index in range(6):
            sums[:, index] = data[4 * index : 4 * index + 4, 1:].sum(0) * data[index, 0]
            lib.xla.sync() if lib is davy else None
        return sums

    check_on_xla(program)
    assert count("compilations") == 2


def test_a_view_that_moves_meets_one_that_stays():
    def program(lib, device):
        cache, seen = lib.zeros(2, 4).to(device), []
        for index in (1, 2, 3, 1, 0):
            cache[:, index] += lib.randn(2).to(device)
            cache.view(lib.uint8)[0, 4 * index] = 0
            seen.append((cache[:, index] + 3 * cache[:, 2]).tolist())
        return seen, cache

    check_on_xla(program, 1e-4)


def output_of(*arguments):
    flags = "" if THOROUGH else " ".join(f"--{name}={value}".lower() for name, value in QUICK.items())
    environment = os.environ | {"XLA_FLAGS": flags}
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=600, env=environment
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_workloads_need_no_host_and_few_compilations():
    said = output_of("-m", "davy", "run", ROOT / "tests/programs/on_device.py", "--small")
    assert said.count("compilations") == 4


def test_the_gpu_benchmark_runs_small_on_the_cpu():
    said = output_of(ROOT / "benchmarks/gpu.py", "--small", "--no-compile", "gpt2/bfloat16")
    assert "| gpt2/bfloat16 |" in said
