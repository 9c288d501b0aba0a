import gc
import threading

import numpy as np
import pytest
from oracle import check, check_raises, values

import davy


def written_view(torch, x):
    y = x * 2
    y.view(2, 3)[:, 1].mul_(x[:2])
    return y


def sibling_sees_the_write(torch, x):
    y = x.exp() + 1
    left, right = y[:4], y[2:]
    left.mul_(x[2:])
    return right * right


def plain_base_gains_history(torch, x):
    y = torch.zeros(3, 6, dtype=x.dtype).t()
    row = y[1]
    y[:, 1] = x * x
    return row, y


def shape_changes_in_place(torch, x):
    y = (x * x).view(2, 3).clone()
    corner = y[0]
    y.t_().unsqueeze_(0).mul_(2)
    return y, corner


def overlapping_windows(torch, x):
    return x.unfold(0, 3, 1).tanh(), x.expand(2, 6).as_strided((2, 2), (1, 2), 1) ** 2


def parts_of_a_complex_tensor(torch, x):
    z = torch.view_as_complex((x * x).view(3, 2))
    torch.view_as_real(z)[1].mul_(x[:2])
    z[2:].mul_(1j)
    return z * z


def result_overwrites_its_input(torch, x):
    return (x + 1).tanh_() * (x * 3).relu_()


def pieces_used_unevenly(torch, x):
    first, _, last = x.split([1, 3, 2])
    return first * last, torch.stack(x.unbind()[::2]) ** 2


@pytest.mark.parametrize(
    "program",
    [
        written_view,
        sibling_sees_the_write,
        plain_base_gains_history,
        shape_changes_in_place,
        overlapping_windows,
        parts_of_a_complex_tensor,
        result_overwrites_its_input,
        pieces_used_unevenly,
    ],
)
def test_gradients_through_views_and_writes(program):
    check(program, values(6), order=2)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_of_views_and_writes(seed):
    def program(torch, x, w):
        rng = np.random.default_rng(seed)
        views = [x * 1.5]
        for _ in range(10):
            view = views[rng.integers(len(views))]
            dim = int(rng.integers(view.ndim))
            start = int(rng.integers(view.shape[dim]))
            scale = w[int(rng.integers(3))]
            match rng.integers(7):
                case 0:
                    views.append(view.narrow(dim, start, view.shape[dim] - start))
                case 1:
                    views.append(view.transpose(0, dim))
                case 2:
                    views.append(view.select(dim, start).unsqueeze(-1))
                case 3:
                    view.add_(scale * scale)
                case 4:
                    view.copy_(view.clone().tanh() * scale)
                case 5:
                    view.select(dim, start).zero_()
                case _:
                    views.append(view.clone() * scale + 1)
        return [view * 1 for view in views]

    check(program, values(3, 4, 2), values(3), order=2)


def test_grad_accumulates_in_the_layout_of_its_leaf():
    def program(torch, x):
        leaf = x.t().detach().requires_grad_()
        (leaf * 2).sum().backward()
        first = leaf.grad
        leaf.exp().sum().backward()
        return leaf.grad, leaf.grad is first, leaf.grad.stride()

    check(program, values(2, 3), order=0)


def test_one_gradient_for_two_leaves_is_not_shared():
    def program(torch, x):
        a, b = x.clone().requires_grad_(), x.clone().requires_grad_()
        seed = torch.ones_like(x)
        (a + b).backward(seed)
        a.grad.mul_(3)
        (a + b + a).backward(seed)
        return a.grad, b.grad, seed

    check(program, values(4), order=0)


def test_grad_and_data_can_be_replaced():
    def program(torch, x):
        x.requires_grad_()
        x.data = x.data.float().view(2, 2)
        (x * x).sum().backward()
        x.grad.data = x.grad.data * 10
        x.data.add_(1)
        (x * x).sum().backward()
        return x, x.grad, x._version

    check(program, values(4), order=0)


def test_backward_with_inputs_and_create_graph():
    def program(torch, x):
        a, b = x.clone().requires_grad_(), x.clone().requires_grad_()
        middle = a * b
        (middle**3).sum().backward(inputs=[a, middle], create_graph=True)
        return a.grad, b.grad, middle.grad, torch.autograd.grad(a.grad.sum(), b)

    check(program, values(3), order=0)


def test_hooks_run_in_order_and_can_be_removed():
    def program(torch, x):
        seen = []
        y = x.requires_grad_() * x
        y.retain_grad()
        y.register_hook(lambda grad: grad * 2)
        y.register_hook(lambda grad: seen.append(grad.clone()))
        y.register_hook(lambda grad: grad * 100).remove()
        y.grad_fn.register_prehook(lambda grads: (grads[0] + 1,))
        y.grad_fn.register_hook(lambda inputs, outputs: seen.append([inputs, outputs]))
        x.register_hook(lambda grad: grad - 1)
        x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf is x and leaf.grad.clone()))
        (y + y.exp()).sum().backward()
        return seen, x.grad, y.grad

    check(program, values(3), order=0)


def test_an_exception_in_a_hook_arrives_unchanged():
    error = KeyError("mine")

    def fail(_):
        raise error

    y = davy.ones(2, requires_grad=True) * 2
    y.register_hook(fail)
    with pytest.raises(KeyError) as caught:
        y.sum().backward()
    assert caught.value is error
    assert davy.is_grad_enabled()


def test_custom_functions():
    def program(torch, x, w):
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor, w):
                y, signs = (x * w * factor).exp(), x > 0
                ctx.factor = factor
                ctx.save_for_backward(x, None, w, y)
                ctx.mark_non_differentiable(signs)
                return y, "label", signs, x + w

            @staticmethod
            def backward(ctx, grad, _label, _signs, unused):
                x, _, w, y = ctx.saved_tensors
                return grad * y * w * ctx.factor + unused, None, grad * y * x * ctx.factor + unused

        class Double(torch.autograd.Function):
            @staticmethod
            def forward(x):
                return x.mul_(2)

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.mark_dirty(output)

            @staticmethod
            def backward(ctx, grad):
                return grad * 2

        class Reverse(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x)
            backward = staticmethod(lambda ctx, grad: -grad)

        y, label, signs, _ = Scale.apply(x, 0.5, w)
        z = y + 0
        assert Double.apply(z) is z
        return Reverse.apply(z) * x, label, signs

    check(program, values(2, 3), values(3), order=2)


def test_modes():
    def program(torch, x):
        @torch.no_grad()
        def generate():
            yield torch.is_grad_enabled()

        x.requires_grad_()
        seen = [(inside, torch.is_grad_enabled()) for inside in generate()]
        with torch.no_grad():
            seen += [
                (x * 2).requires_grad,
                x[0].requires_grad,
                torch.enable_grad()(lambda: x * 2)().requires_grad,
            ]
        with torch.inference_mode():
            seen += [(x * 2).is_inference(), x[0].is_inference(), torch.is_grad_enabled()]
            thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
            thread.start()
            thread.join()
        with torch.set_grad_enabled(False):
            seen.append(torch.is_grad_enabled())
        return [*seen, torch.no_grad(lambda: torch.is_grad_enabled())(), torch.is_grad_enabled()]

    check(program, values(3), order=0)


def changed_after_saving(torch, x):
    y = x.exp()
    y[1:].add_(1)
    y.sum().backward()


def twice_through(torch, x):
    y = x.exp().sum()
    y.backward()
    y.backward()


def unseen_view_written(torch, x):
    y = x * 2
    with torch.no_grad():
        view = y[1:]
    view.mul_(2)


def made_in_inference(torch, x):
    with torch.inference_mode():
        return x.detach() * 1


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (changed_after_saving, "ExpBackward0.*version 1"),
        (twice_through, "retain_graph"),
        (unseen_view_written, "no_grad"),
        (lambda torch, x: x.add_(1), "add_: a leaf"),
        (lambda torch, x: x[1:].zero_(), "view of a leaf"),
        (lambda torch, x: (x * 2).backward(), r"\[3\]"),
        (lambda torch, x: (x * 2).backward(torch.ones(4)), r"\[4\]"),
        (lambda torch, x: x.detach().sum().backward(), "require grad"),
        (lambda torch, x: (x * 2).requires_grad_(False), "leaf"),
        (lambda torch, x: x.long().requires_grad_(), "int64"),
        (lambda torch, x: torch.autograd.grad(x.sum(), x * 2), "allow_unused"),
        (lambda torch, x: made_in_inference(torch, x) * x, "inference"),
        (lambda torch, x: made_in_inference(torch, x).add_(1), "inference"),
        (lambda torch, x: setattr(x, "grad", torch.ones(2)), "shape"),
        (lambda torch, x: torch.add(x, x, out=torch.ones(3)), "out="),
    ],
)
def test_misuse_is_refused(program, match):
    check_raises(lambda torch, x: program(torch, x.requires_grad_()), values(3), match=match)


def test_a_long_chain_runs_and_drops_on_a_small_stack():
    grads = []

    def work():
        y = x = davy.ones(1, requires_grad=True)
        for _ in range(30_000):
            y = y.view(1) * 1.0
        y.backward(retain_graph=True)
        del y
        gc.collect()
        grads.append(x.grad.item())

    old = threading.stack_size(512 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    threading.stack_size(old)
    thread.join()
    assert grads == [1]


@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_names_its_node_as_users_know_it(bias):
    check(lambda torch: torch.nn.Linear(2, 2, bias)(torch.ones(1, 2)).grad_fn.name())
