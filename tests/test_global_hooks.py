"""Hooks on every module at once, and the outdated backward hook, against PyTorch."""

import contextlib

import pytest
from oracle import check, check_raises

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_backward_hooks_run_before_a_modules_own():
    def program(lib):
        hooks, layer, seen = lib.nn.modules.module, lib.nn.Linear(3, 2), []
        layer.register_full_backward_hook(lambda _, *gradients: seen.append(gradients))
        x = lib.randn(4, 3, requires_grad=True)
        with (
            hooks.register_module_full_backward_pre_hook(lambda _, outputs: (outputs[0] + 1,)),
            hooks.register_module_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,)),
        ):
            layer(x).sum().backward()
        layer(x).sum().backward()
        return seen, x.grad, layer.weight.grad

    check(program)


def test_registration_hooks_see_and_replace_members():
    def program(lib):
        hooks, seen = lib.nn.modules.module, []
        with contextlib.ExitStack() as stack:
            for kind in ("parameter", "buffer", "module"):
                register = getattr(hooks, f"register_module_{kind}_registration_hook")
                stack.enter_context(register(lambda _, name, value, kind=kind: seen.append((kind, name))))
            stack.enter_context(
                hooks.register_module_buffer_registration_hook(lambda _, name, value: value + 1)
            )
            model = lib.nn.Sequential(lib.nn.BatchNorm1d(2, bias=False))
            model.last, model[0].running_mean = lib.nn.Tanh(), lib.ones(2)
        return seen, model.state_dict()

    check(program)


def test_the_outdated_backward_hook_watches_the_last_op():
    def program(lib):
        layer, seen, x = lib.nn.ReLU(), [], lib.randn(4, requires_grad=True)
        layer.register_backward_hook(
            lambda _, inputs, outputs: seen.append((inputs, outputs)) or (inputs[0].clamp(0),)
        )
        layer(x).backward(lib.randn(4))
        return seen, x.grad

    check(program)


def test_the_two_kinds_of_backward_hook_do_not_mix():
    def program(lib):
        layer = lib.nn.ReLU()
        layer.register_full_backward_hook(print)
        layer.register_backward_hook(print)

    check_raises(program, match="both")
